"""Writing result files: overwrite protection, tables and HTML."""
