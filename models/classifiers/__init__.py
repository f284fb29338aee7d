"""Classifier training algorithms."""
