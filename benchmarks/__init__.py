"""Verifies and times quantkernels beside its peers. docs/performance.md describes the method."""
