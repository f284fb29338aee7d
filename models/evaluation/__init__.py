"""Cross-validation, metrics and classifier comparison."""
