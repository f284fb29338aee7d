"""The schema of the study file."""
