"""The gateway service, its directory, and model deployment."""
