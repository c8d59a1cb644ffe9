"""Verdicts on the assumptions. A flaw is a problem only if it is both beyond chance and harmful."""
