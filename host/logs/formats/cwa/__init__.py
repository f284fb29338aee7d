"""The Axivity .cwa format."""
