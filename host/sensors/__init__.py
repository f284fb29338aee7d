"""Sensor properties that log formats and device drivers share."""
