"""What follows a fit: checks, tests, effects and rankings. Each works on a whole run and returns columns."""
