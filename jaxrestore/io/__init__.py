"""Image files, data sets, model files and checkpoints."""
