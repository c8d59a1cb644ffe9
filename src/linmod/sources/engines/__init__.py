"""Dask and Spark frames. Each partition is summarized where it lives, and only summaries travel."""
