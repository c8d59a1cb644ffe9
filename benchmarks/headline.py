"""The main jobs beside the fastest peer for each, every contender in a process of its own. Linux only.

pip install . -r benchmarks/peers.txt     # and R with leaps, for the last two jobs
python benchmarks/headline.py [JOB...]
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from common import formula, megabytes, np, pl, seconds, shown, table

# rows, predictors, further columns, the rest of the formula, options, peer
JOBS = {
    "tiny": (200, 3, {}, "", {}, "polars-ds"),
    "small": (20_000, 8, {}, "", {}, "polars-ds"),
    "tall": (4_000_000, 10, {}, "", {}, "polars-ds"),
    "wide": (100_000, 300, {}, "", {}, "polars-ds"),
    "arrays-tall": (4_000_000, 10, {}, "", {}, "sklearnex"),
    "arrays-wide": (100_000, 300, {}, "", {}, "bare BLAS"),
    "factors": (500_000, 5, {"a": 5, "b": 40, "c": 150}, " + a + b + c + x1:a", {}, "fereg"),
    "csv": (4_000_000, 10, {}, "", {}, "polars-ds"),
    "parquet": (4_000_000, 10, {}, "", {}, "polars-ds"),
    "robust": (2_000_000, 10, {}, "", {"vcov": "HC3"}, "fereg"),
    "cluster": (2_000_000, 10, {"g": 10_000}, "", {"cluster": "g"}, "fereg"),
    **dict.fromkeys(
        ("absorb", "absorb-mixed", "absorb-chain"),
        (2_000_000, 3, {}, " | worker + firm + year", {"cluster": "worker"}, "fereg"),
    ),
    "groups": (2_000_000, 3, {"g": 20_000}, "", {}, "polars-ds"),
    "influence": (1_000_000, 10, {}, "", {}, "R"),
    "subsets": (2_000, 36, {}, "", {}, "R"),
}
IN_R = {
    "influence": "{m <- lm(y ~ ., d); max(cooks.distance(m, lm.influence(m, do.coef = FALSE)))}",
    "subsets": "tail(summary(leaps::regsubsets(y ~ ., d, nvmax = 36))$rss, 5)[1]",
}


def data_for(job):
    rows, predictors, labels, *_ = JOBS[job]
    data = table(rows, predictors, **labels)
    if not job.startswith("absorb"):
        return data
    # Ten years of each worker. They move to a nearby firm, to any firm, or rarely and only next door.
    random, worker, firms = np.random.default_rng(1), np.arange(rows) // 10, rows // 230
    share, reach = {"absorb": (0.1, 50), "absorb-mixed": (1.0, firms), "absorb-chain": (0.01, 1)}[job]
    moves = (random.random(rows) < share) * random.integers(-reach, reach + 1, rows)
    firm = (random.integers(0, firms, rows // 10)[worker] + moves) % firms
    effect = random.normal(size=firms)[firm] + random.normal(size=rows // 10)[worker]
    return data.with_columns(pl.col("y", "x0") + effect, worker=worker, firm=firm, year=np.arange(rows) % 10)


def call_for(job, who, data, folder):
    """The work to time. It gives one number, so that the contenders can be seen to agree."""
    _, predictors, _, more, options, _ = JOBS[job]
    text, xs = formula(predictors, more), [f"x{j}" for j in range(predictors)]
    if job in ("csv", "parquet"):
        path = Path(folder, f"data.{job}")
        data.write_csv(path, float_precision=5) if job == "csv" else data.write_parquet(path)
        data = path
    elif job.startswith("arrays"):
        X, y = data.select(xs).to_numpy(order="c"), data["y"].to_numpy()
    elif who in ("pandas", "fereg"):
        data = data.to_pandas()
    if who in ("linmod", "pandas"):
        import linmod

        return {
            "arrays": lambda: (fit := linmod.fit_arrays(X, y)).coef["x0"] + 0 * fit.se["x0"],
            "groups": lambda: np.asarray(linmod.fit_by(text, data, "g").tidy()["std_error"])[1::4].mean(),
            "influence": lambda: linmod.fit(text, data).augment()["cooks_d"].max(),
            "subsets": lambda: list(linmod.best_subsets(text, data).tidy()["sse"])[-5],
        }.get(
            job.split("-")[0],
            lambda: (fit := linmod.fit(text, data, **options)).se["x0"] + 0 * fit.coef["x0"],
        )
    if who == "fereg":
        from fereg import feols

        vcov = {"CRV1": options["cluster"]} if "cluster" in options else options.get("vcov", "iid")
        return lambda: feols(text, data, vcov=vcov, copy_data=False, store_data=False).se()["x0"]
    if who == "sklearnex":
        from sklearnex.linear_model import LinearRegression

        return lambda: LinearRegression().fit(X, y).coef_[0]
    if who == "bare BLAS":
        X = np.column_stack([np.ones(len(y)), X])
        return lambda: np.linalg.solve(X.T @ X, X.T @ y)[1]
    import polars_ds

    report = polars_ds.lin_reg_report(*xs, target="y", add_bias=True)
    if job == "groups":
        return lambda: (
            data.group_by("g").agg(r=report).explode("r").unnest("r").filter(features="x0")["std_err"].mean()
        )
    read = getattr(pl, f"read_{job}", lambda frame: frame)
    return lambda: read(data).select(report).to_series().struct.unnest().row(0)[2]


def measure(job, who):
    with tempfile.TemporaryDirectory() as folder:
        data = data_for(job)
        if who == "R":
            data.write_csv(Path(folder, "d.csv"))
            timed = f"t <- replicate(3, system.time(a <<- {IN_R[job]})[3]); cat(sprintf('[%g, null, %.12g]', median(t), a))"
            script = f"d <- read.csv('d.csv', colClasses = 'numeric'); {timed}"
            return json.loads(subprocess.check_output(["Rscript", "-e", script], cwd=folder))
        call = call_for(job, who, data, folder)
        Path("/proc/self/clear_refs").write_text("5")  # restart the peak
        before = megabytes("VmRSS")
        return seconds(call, 2.0), megabytes("VmHWM") - before, float(call())


def apart(job, who):
    if who == "R" and not shutil.which("Rscript"):
        return None
    done = subprocess.run([sys.executable, __file__, "--one", job, who], capture_output=True, text=True)
    return None if done.returncode else json.loads(done.stdout.splitlines()[-1])


if __name__ == "__main__" and sys.argv[1:2] == ["--one"]:
    print(json.dumps(measure(*sys.argv[2:])))
elif __name__ == "__main__":
    print(
        "| Job | Size | linmod | from pandas | Peer | Its time | Lead | Memory, MB |\n|---|---|--:|--:|---|--:|--:|--:|"
    )
    for job in sys.argv[1:] or JOBS:
        rows, predictors, *_, peer = JOBS[job]
        frames = job.split("-")[0] not in ("arrays", "csv", "parquet")
        ours, other, theirs = apart(job, "linmod"), apart(job, "pandas") if frames else None, apart(job, peer)
        agree = theirs and np.isclose(ours[2], theirs[2], rtol=1e-4, atol=0)
        lead = (
            f"{theirs[0] / max(ours[0], (other or ours)[0]):.1f}x" + " (answers differ)" * (not agree)
            if theirs
            else "no answer"
        )
        memory = f"{ours[1]:.0f}" + (f" / {theirs[1]:.0f}" if theirs and theirs[1] is not None else "")
        times = [shown(result and result[0]) for result in (ours, other, theirs)]
        print(
            f"| {job} | {rows:,} × {predictors} | {times[0]} | {times[1]} | {peer} | {times[2]} | {lead} | {memory} |",
            flush=True,
        )
