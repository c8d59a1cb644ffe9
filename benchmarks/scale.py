"""Peak memory as files grow tenfold, and a fit to a billion generated rows. Linux only.

python benchmarks/scale.py [ROWS]
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

import linmod

FORMULA = "y ~ x1 + x2 + x3 + x4 + x5 + g"
JOBS = {
    "CSV, HC3": "linmod.fit(formula, 'a.csv', vcov='HC3')",
    "CSV, check and report": "linmod.fit(formula, 'a.csv').report('a.html')",
    "CSV, linmod predict": "main(['predict', 'm.json', 'a.csv', '-o', 'out.csv'])",
    "Parquet, HC3": "linmod.fit(formula, 'a.parquet', vcov='HC3')",
    "lazy Parquet, HC3": "linmod.fit(formula, pl.scan_parquet('a.parquet'), vcov='HC3')",
    "lazy CSV, HC3": "linmod.fit(formula, pl.scan_csv('a.csv'), vcov='HC3')",
}
BILLION = """
def batches():
    for seed in range(1000):
        x1, x2, noise = np.random.default_rng(seed).random((3, 10**6))
        yield {"x1": x1, "x2": x2, "y": 0.5 + 2 * x1 - 3 * x2 + noise}
fit = linmod.fit("y ~ x1 + x2", batches)
print("true 1, 2, -3; found", fit.coef.values(), "with errors", fit.se.values(), file=sys.stderr)
"""


def measure(code, folder):
    """Seconds and peak resident megabytes of a whole process."""
    setup = f"import sys, numpy as np, polars as pl, linmod; from linmod.edges.cli.main import main; formula = {FORMULA!r}"
    peak = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    start = time.perf_counter()
    printed = subprocess.check_output([sys.executable, "-c", f"{setup}\n{code}\n{peak}"], cwd=folder)
    return time.perf_counter() - start, int(printed) / 1024


if __name__ == "__main__":
    rows = int(sys.argv[1]) if sys.argv[1:] else 3_000_000
    part = linmod.simulate(rows, [1] * 6, seed=0).with_columns(
        g=pl.Series(list("abcd")).gather(np.arange(rows) % 4)
    )
    with tempfile.TemporaryDirectory() as folder:
        linmod.fit(FORMULA, part, vcov="HC3").save(Path(folder, "m.json"))
        results = {name: [] for name in JOBS}
        for copies in (1, 10):
            table = pl.concat([part.lazy()] * copies)
            table.sink_csv(Path(folder, "a.csv"), float_precision=5)
            table.sink_parquet(Path(folder, "a.parquet"))
            for name, code in JOBS.items():
                results[name].append(measure(code, folder))
        print(f"{'':24}{rows:>20,}{10 * rows:>20,} rows")
        for name, found in results.items():
            print(f"{name:24}" + "".join(f"{seconds:9.1f} s {peak:5.0f} MB" for seconds, peak in found))
        print("a billion rows: {:.1f} s, {:.0f} MB".format(*measure(BILLION, folder)))
