"""Readers for behaviour annotation files."""
