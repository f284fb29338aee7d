"""The model file: metadata, digest and serialization."""
