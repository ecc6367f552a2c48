"""HTML pages and the recommendation, made from tables."""
