"""Running jobs in parallel, with progress, diagnostics and cached results."""
