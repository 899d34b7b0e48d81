"""A run: its store, its provenance, and the stages that fill it."""
