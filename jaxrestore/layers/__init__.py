"""Generative and operational convolutions."""
