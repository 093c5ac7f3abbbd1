"""Whole programs on the Python package. docs/models.md describes them."""
