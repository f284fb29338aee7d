"""Sensor protocols: drivers without I/O, the transports that carry their bytes, and sample timing."""
