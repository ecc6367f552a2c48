"""One fit, in pure JAX."""
