"""Tests and estimates of terms, hypotheses, means and slopes."""
