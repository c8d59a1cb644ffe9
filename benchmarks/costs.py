"""Start-up, the careful pass, and the distance from the machine's limits.

python benchmarks/costs.py
"""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

from common import formula, np, pl, seconds, shown, table

import linmod

FIRST_CALL = """
import sys, time; sys.path.insert(0, {here!r})
from common import *
import linmod
data = table(4_000_000, 10)
for _ in range(2):
    start = time.perf_counter(); linmod.fit(formula(10), data).se; print(time.perf_counter() - start)
"""
PEER = """
import pandas, statsmodels.formula.api as smf
print(smf.ols("price ~ area + age + rooms", pandas.read_csv("h.csv")).fit().summary())
"""


def row(name, own, other, words):
    print(f"| {name} | {shown(own)} | {words}: {shown(other)} | {own / other:.2f} |", flush=True)


def start_up(folder):
    def python(*arguments, **variables):
        return subprocess.check_output([sys.executable, *arguments], cwd=folder, env=os.environ | variables)

    linmod.datasets.housing().write_csv(f"{folder}/h.csv")
    ours = seconds(lambda: python("-m", "linmod", "fit", "h.csv", "price ~ area + age + rooms"), 3)
    row(
        "`linmod fit` on a small CSV, whole process",
        ours,
        seconds(lambda: python("-c", PEER), 5),
        "a statsmodels script",
    )
    script = FIRST_CALL.format(here=os.path.dirname(os.path.abspath(__file__)))
    for name in ("First large fit after installing", "First large fit of a process"):
        row(name, *map(float, python("-c", script, NUMBA_CACHE_DIR=f"{folder}/cache").split()), "the second")


def careful_pass_and_limits():
    data, threads = table(4_000_000, 10), len(os.sched_getaffinity(0))
    fast = seconds(lambda: linmod.fit(formula(10), data))
    tangled = data.with_columns(pl.col(f"x{j}") * 1e-7 + pl.col("x0") for j in range(1, 10))
    row(
        "Careful fit, 4M × 10, every column refined",
        seconds(lambda: linmod.fit(formula(10), tangled)),
        fast,
        "the fast fit",
    )
    parts = [part for column in data for part in np.array_split(column.to_numpy().view(np.uint64), threads)]
    with ThreadPoolExecutor(threads) as pool:
        row("tall", fast, seconds(lambda: list(pool.map(np.sum, parts))), "only reading its memory")
    wide, square = table(100_000, 300), np.ones((3000, 3000))
    own = seconds(lambda: linmod.fit(formula(300), wide))
    rate = 3000**3 / seconds(lambda: square @ square, 2)  # multiply-adds a second
    row("wide", own, 100_000 * 302 * 303 / 2 / rate, "its arithmetic at BLAS's best rate")


if __name__ == "__main__":
    print("| | linmod | Against | Ratio |\n|---|--:|---|--:|")
    with tempfile.TemporaryDirectory() as folder:
        start_up(folder)
    careful_pass_and_limits()
