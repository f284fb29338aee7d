"""Labelled windows, feature matrices, data augmentation and splits."""
