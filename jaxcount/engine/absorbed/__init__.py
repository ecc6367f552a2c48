"""Poisson fits with an intercept for each level of some factors, which is concentrated out."""
