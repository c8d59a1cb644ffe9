"""Example data."""

import numpy as np
import polars as pl


def housing() -> pl.DataFrame:
    """200 simulated houses: price = 25 + 0.45 area - 0.8 age + 6 rooms, plus noise with sd 15."""
    random, size = np.random.default_rng(20260619), 200
    area, age = random.uniform(50, 200, size), random.uniform(0, 40, size)
    rooms, noise = random.integers(1, 9, size), random.normal(0, 15, size)
    price = 0.45 * area - 0.8 * age + 6 * rooms + 25 + noise
    return pl.DataFrame({"area": area, "age": age, "rooms": rooms, "price": price})
