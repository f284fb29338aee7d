"""The built-in feature sets. The command line reads this module at start-up, so it imports nothing."""

# The import path of each set's definition. Add a line to register a set.
DEFINITION_PATH_BY_NAME = {
    "motion": "ethotag.edge.features.motion:motion",
    "cattle": "ethotag.edge.features.cattle:cattle",
    "hen": "ethotag.edge.features.hen:hen",
    "field": "ethotag.edge.features.field:field",
}
FEATURE_SETS = tuple(DEFINITION_PATH_BY_NAME)

# Users may write DEFAULT_FEATURE_SET to select DEFAULT_FEATURES.
DEFAULT_FEATURE_SET = "default"
DEFAULT_FEATURES = "motion"
