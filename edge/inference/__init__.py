"""Loading a model and classifying windows."""
