"""What depends on how XLA compiles, or on JAX's internals."""
