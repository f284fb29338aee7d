"""Writes a report's HTML page and CSV tables."""
