"""The search among several maxima."""
