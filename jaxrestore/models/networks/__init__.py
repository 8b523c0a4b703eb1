"""The built-in networks, which are Linen modules and nothing else."""
