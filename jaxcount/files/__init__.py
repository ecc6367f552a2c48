"""Tables and saved models on disk."""
