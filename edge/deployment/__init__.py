"""Model slots, signed messages and the self-test."""
