"""A seeded sweep of the GEMMs that real models run."""
