"""Corrects time budgets from a stratified random sample of labelled windows."""
