"""Operating system services: atomic file writes, thread pools and malloc thresholds."""
