"""Estimates the clock offset between labels and a logger by cross-correlating labels with movement."""
