"""Detects how a sensor is mounted from unlabelled windows. It uses floats, and never affects a label."""
