"""Expands the tables in instances/ into the C++ instances of one build."""
