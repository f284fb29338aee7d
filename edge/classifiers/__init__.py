"""Classifier evaluation: from features to class scores."""
