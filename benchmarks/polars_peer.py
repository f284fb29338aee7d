"""The cattle paper's 20 features as a polars user would write them."""

import polars as pl


def compute_polars_features(x, y, z, samples):
    """The same formulas as a streaming group-by, the fastest way in polars. `x`, `y` and `z` are in g."""
    frame = pl.LazyFrame({"x": x, "y": y, "z": z}).with_row_index("row")
    x, y, z = axes = pl.col("x"), pl.col("y"), pl.col("z")
    squared, u = x * x + y * y + z * z, (1 + x + y + z) ** 2
    per_sample = {
        "mag": squared.sqrt(),
        "mva": pl.when(pl.col("row") % samples > 0).then(sum(axis.diff().abs() for axis in axes)),
        "sma": x.abs() + y.abs() + z.abs(),
        "ent": pl.when(u > 0).then(u * u.log()).otherwise(0),
        "eng": squared * squared,
        "pit": (-x / (y * y + z * z).sqrt()).arctan().degrees().fill_nan(0),
        "rol": pl.arctan2(y, z).degrees(),
        "inc": ((x * x + y * y).sqrt() / z).arctan().degrees().fill_nan(0),
    }
    statistics = [
        getattr(axis, method)().alias(f"{name}_{letter}")
        for letter, axis in zip("xyz", axes, strict=True)
        for name, method in (("min", "min"), ("max", "max"), ("avg", "mean"), ("sd", "std"))
    ]
    grouped = frame.with_columns(window=pl.col("row") // samples, **per_sample).group_by("window")
    return (
        grouped.agg(*statistics, pl.col(*per_sample).mean())
        .sort("window")
        .drop("window")
        .collect(engine="streaming")
    )
