"""Interactive labelling with active learning, on a local web page or in batches for BORIS."""
