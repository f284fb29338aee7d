"""Timestamps, time intervals and labelled intervals."""
