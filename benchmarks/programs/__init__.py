"""Programs as a scientist would write them, each beside an expert's JAX."""
