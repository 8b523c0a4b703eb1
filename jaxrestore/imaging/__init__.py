"""Noise, metrics and patches: arrays in, arrays out."""
