"""Sample chunks, resampling and windowing."""
