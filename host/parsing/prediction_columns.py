"""The column names of a prediction table, for its writer and for the readers that must recognise it."""

PREDICTION_COLUMNS = ("start", "end", "animal", "label", "confidence")
PLACEMENT_COLUMN = "placement"
"""Follows `PREDICTION_COLUMNS` if the recordings have several placements."""
MODEL_COLUMN = "model"
"""The SHA-256 of the model that made each row. Only a gateway export has it."""
NOVELTY_COLUMN = "novelty"
"""The last column, empty for a model without a novelty detector. Files from release 0.1.0 lack it."""
