import numpy as np
import polars as pl
import pytest
from hypothesis import settings

import linmod

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def houses():
    return linmod.datasets.housing()


@pytest.fixture(scope="session")
def data():
    """Unbalanced factors, unequal variance, weights, counts and clusters."""
    rng, n = np.random.default_rng(1), 150
    x, z = rng.normal(5, 2, n), rng.uniform(1, 9, n)
    g, h = rng.choice(["a", "b", "c"], n, p=[0.5, 0.3, 0.2]), rng.choice(["u", "v"], n)
    y = 10 + x - 0.3 * z + (g == "b") + 0.4 * x * (h == "v") + rng.normal(size=n) * z / 5
    labels = {"firm": rng.integers(0, 12, n), "year": rng.integers(2000, 2008, n)}
    weights = {"w": rng.uniform(0.5, 3, n), "k": rng.integers(1, 4, n)}
    return pl.DataFrame({"y": y, "x": x, "z": z, "g": g, "h": h, **weights, **labels})
