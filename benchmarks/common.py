"""The data and the clock that the benchmarks share."""

import os
import statistics
import time

for name in [name for name in os.environ if name.startswith("OPENBLAS_")]:
    del os.environ[name]  # before NumPy loads: a pinned kernel would slow only the NumPy users

import numpy as np  # noqa: E402
import polars as pl  # noqa: E402


def table(rows, predictors, seed=0, **labels):
    """y, then x0, x1, ...: correlated, each in its own units. `labels` gives further columns'
    numbers of levels: text for up to 5,000, else integers."""
    random = np.random.default_rng(seed)
    z = random.normal(size=(predictors, rows)) + 0.5 * random.normal(size=rows)
    columns = {"y": z[0] + random.normal(0, 0.3, predictors - 1) @ z[1:] + random.normal(size=rows)}
    z += random.uniform(-5, 5, (predictors, 1))
    z *= 10 ** random.uniform(-1, 1, (predictors, 1))
    columns |= {f"x{j}": column.copy() for j, column in enumerate(z)}
    for name, levels in labels.items():
        codes = random.integers(0, levels, rows)
        columns[name] = pl.Series([f"v{k}" for k in range(levels)]).gather(codes) if levels <= 5000 else codes
    return pl.DataFrame(columns)


def formula(predictors, more=""):
    return "y ~ " + " + ".join(f"x{j}" for j in range(predictors)) + more


def seconds(call, budget=1.0):
    """The median of warm calls. A call that takes longer than three budgets is timed once."""
    times = []
    while len(times) < 3 or sum(times[1:]) < budget:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
        if (len(times) == 2 and times[1] > budget) or times[0] > 3 * budget + 10:
            break
    return statistics.median(times[1:] or times)


def megabytes(field):
    """VmRSS or VmHWM of this process, on Linux."""
    with open("/proc/self/status") as status:
        return int(status.read().split(f"{field}:")[1].split()[0]) / 1024


def shown(value):
    return "" if value is None else f"{value * 1e3:,.{2 if value < 0.01 else 0}f} ms"
