"""Folds, sweeps and reports."""
