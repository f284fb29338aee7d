"""Parsers for text, numbers, dates, units and tables."""
