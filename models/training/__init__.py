"""Trains a model, optionally within a flash budget."""
