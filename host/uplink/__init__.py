"""The radio payload of a collar that classifies for itself, and its reception."""
