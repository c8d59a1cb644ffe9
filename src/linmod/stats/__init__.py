"""Layer 5: statistics, as plain functions of a model and a covariance."""
