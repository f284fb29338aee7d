"""Drafts a study file from the contents of a directory."""
