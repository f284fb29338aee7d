"""Exports a tree model as C99 for a microcontroller.

`trees` extracts a model's trees, `layout` packs them, `sources` renders the files from `templates`, and
`sizes` estimates their flash use without compiling them.
"""
