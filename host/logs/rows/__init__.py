"""Builds recordings from batches of timestamped rows."""
