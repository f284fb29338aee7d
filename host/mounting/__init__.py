"""Applies and checks the mounting of a study's recordings against a model."""
