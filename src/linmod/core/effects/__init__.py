"""Least squares on the dummies of several factors with very many levels."""
