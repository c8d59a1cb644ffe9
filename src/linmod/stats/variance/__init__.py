"""The covariance of the estimates: classical, robust and clustered."""
