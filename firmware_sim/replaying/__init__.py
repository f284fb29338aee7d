"""Replays a recording over a simulated `link` into a device, and checks every result against the host."""
