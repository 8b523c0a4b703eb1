"""Training on a user's own data: pairs, and noisy images alone."""
