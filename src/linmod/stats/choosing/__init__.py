"""Comparing models, and choosing among them."""
