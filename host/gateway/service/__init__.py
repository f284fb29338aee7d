"""The long-running gateway process."""
