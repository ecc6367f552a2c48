"""Models with random effects: the integral over them, its maximum, and what is reported."""
