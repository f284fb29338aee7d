"""Reads and summarises a report's recordings, predictions and weighings."""
