"""Denoising and evaluation with a trained model."""
