"""The command line: flags in, one call, output out."""
