"""What follows a fit: checks, tests, effects and rankings. Each works on all of a model's fits and returns columns."""
