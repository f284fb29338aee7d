"""Plots of signals, labels and predictions."""
