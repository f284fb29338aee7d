"""The stages between class scores and the final label: decoder, novelty and detached-tag rule."""
