"""Simulation studies: scenarios x replicates x models."""
