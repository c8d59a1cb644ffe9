"""Measures of influence and collinearity, and tests on the residuals."""
