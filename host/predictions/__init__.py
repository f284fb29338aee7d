"""Prediction tables: computing, writing and reading them."""
