"""Checkpoints' formats, one to a file. Each has a `Format` that reads one weight from its parts."""
