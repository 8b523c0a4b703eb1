"""The scenes and noises that the bundled models learn from, generated on the host."""
