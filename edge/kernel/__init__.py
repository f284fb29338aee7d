"""Integer arithmetic that is defined once and evaluated identically by three back ends.

`ops` has the primitives, and `maths` the fixed-point functions built from them. Calling either traces a
`graph`, which a back end evaluates (`numpy_backend`) or translates (`onnx_backend`, `c_backend`).
"""
