"""Maps the columns of a table to samples and timestamps."""
