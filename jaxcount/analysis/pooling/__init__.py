"""One coefficient over many sites."""
