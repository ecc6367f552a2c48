"""The engine: from arrays of rows to estimates and statuses. It knows nothing of names or tables."""
