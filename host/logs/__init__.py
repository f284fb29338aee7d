"""Readers for sensor log files. `registry` lists the formats."""
