"""The fitted model, and its tables, messages and predictions."""
