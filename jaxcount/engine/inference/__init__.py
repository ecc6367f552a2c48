"""The steps after a fit: robust covariances, degrees of freedom and profiles."""
