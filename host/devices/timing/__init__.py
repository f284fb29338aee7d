"""Assigns timestamps to live samples."""
