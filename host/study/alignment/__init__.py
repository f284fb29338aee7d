"""Aligns annotations with a logger's clock."""
