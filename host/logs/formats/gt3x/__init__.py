"""The ActiGraph .gt3x format."""
