"""A gateway's result database."""
