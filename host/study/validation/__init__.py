"""The checks behind `ethotag check`."""
