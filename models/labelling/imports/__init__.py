"""Imports answers from a batch file, a BORIS project or a BORIS export."""
