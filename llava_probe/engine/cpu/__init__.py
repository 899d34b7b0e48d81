"""What helps only on a CPU."""
