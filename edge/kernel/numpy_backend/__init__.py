"""Evaluates a feature graph with NumPy."""
