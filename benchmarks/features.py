"""Every public function and command at three sizes, beside statsmodels and R, with the gaps ranked.

python benchmarks/features.py [WORD...]     only the jobs whose names have one of these words

R's side needs Rscript with car, emmeans, estimatr, leaps, lmtest and sandwich. A peer is not run at
the next size once it has taken more than half a second. Where a job starts from a finished fit, the
last column gives the least lead with each side's fit on the clock as well.
"""

import contextlib
import io
import shutil
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

from common import formula, np, pl, seconds, shown, table

SIZES = (10_000, 100_000, 1_000_000)
SETUP = """
import linmod, pandas as pd, statsmodels.api as sm, statsmodels.formula.api as smf
from statsmodels.stats import diagnostic as dg, outliers_influence as oi, stattools as st
from linmod.edges.cli.main import main
from linmod.sklearn import LinearRegression
from sklearn import linear_model
p = d.to_pandas(); d.write_csv("d.csv")
fit, small, m = linmod.fit(G, d), linmod.fit(F, d), smf.ols(G, p).fit()
m0 = smf.ols(F, p).fit(); fit.save("m.json")
X, y = d.select(pl.col("^x.*$")).to_numpy(order="c"), d["y"].to_numpy()
holes = d.with_columns(pl.when(pl.int_range(pl.len()) % 20 != j).then(f"x{j}") for j in range(5)); pholes = holes.to_pandas()
single, whole = (d.with_columns((pl.col("^x.*$") * 100).cast(kind)) for kind in (pl.Float32, pl.Int64))
chunked = pl.concat(d.iter_slices(len(d) // 100), rechunk=False)
objects, categories = p.astype({"a": object, "b": object}), p.astype({"a": "category", "b": "category"})
flags = pd.DataFrame(np.random.default_rng(0).random((len(d), 100)) < 0.3)
one, pone, ten, pten = d[:1], p[:1], pl.concat([d] * 10), pd.concat([p] * 10) if len(p) < 10**6 else None
"""
COMMANDS = {
    "fit": "",
    "anova": "",
    "check": "",
    "explain": "",
    "steps": "",
    "select": "",
    "plot": "'-o', 'p.png'",
}

# name: linmod, statsmodels or scikit-learn, R
JOBS = {
    "fit": ("linmod.fit(F, d).tidy()", "smf.ols(F, p).fit().summary2()", "summary(lm(F, d))"),
    "fit, missing values": ("linmod.fit(F, holes).se", "smf.ols(F, pholes).fit().bse", None),
    "fit, weights": (
        "linmod.fit(F, d, weights='w').se",
        "smf.wls(F, p, weights=p.w).fit().bse",
        "summary(lm(F, d, weights = w))",
    ),
    "fit, float32": ("linmod.fit(F, single).se", "smf.ols(F, p).fit().bse", None),
    "fit, integers": ("linmod.fit(F, whole).se", "smf.ols(F, p).fit().bse", None),
    "fit, 100 chunks": ("linmod.fit(F, chunked).se", "smf.ols(F, p).fit().bse", None),
    "fit, pandas strings": ("linmod.fit(G, p).se", "smf.ols(G, p).fit().bse", "summary(lm(G, d))"),
    "fit, pandas objects": ("linmod.fit(G, objects).se", "smf.ols(G, objects).fit().bse", None),
    "fit, pandas categories": ("linmod.fit(G, categories).se", "smf.ols(G, categories).fit().bse", None),
    "fit, splines": ("linmod.fit(S, d).se", "smf.ols(S, p).fit().bse", "summary(lm(S, d))"),
    "fit, ill-conditioned": ("linmod.fit(K, d).se", "smf.ols(K, p).fit().bse", "summary(lm(K, d))"),
    "fit, aliased": ("linmod.fit(A, d).se", "smf.ols(A, p).fit().bse", "summary(lm(A, d))"),
    "fit, 100 boolean columns": ("linmod.fit_arrays(flags, y).se", "sm.OLS(y, flags * 1.0).fit().bse", None),
    "fit, absorbed": ("linmod.fit(F + ' | g + b', d).se", None, None),
    "fit, 5,000 levels": ("linmod.fit(F + ' + C(many)', d).se", None, None),
    "fit_arrays": ("linmod.fit_arrays(X, y).se", "sm.OLS(y, sm.add_constant(X)).fit().bse", None),
    "fit_arrays, 2,000 columns": (
        "linmod.fit_arrays(W, y[: len(W)]).se",
        "sm.OLS(y[: len(W)], W).fit().bse",
        None,
    ),
    "fit_by": (
        "linmod.fit_by(F, d, 'g').tidy()",
        None,
        "lapply(split(d, d$g), function(part) summary(lm(F, part)))",
    ),
    "scikit-learn": ("LinearRegression().fit(X, y)", "linear_model.LinearRegression().fit(X, y)", None),
    "read": ("linmod.fit(G, linmod.read('d.csv')).se", "smf.ols(G, pd.read_csv('d.csv')).fit().bse", None),
    "update": ("fit.update(d).se", "smf.ols(G, pd.concat([p, p])).fit().bse", None),
    "print": ("str(fit)", "str(m.summary())", "capture.output(summary(m))"),
    "resid": ("fit.with_vcov().resid", None, None),
    "predict one row": (
        "fit.predict(one, 'prediction')",
        "m.get_prediction(pone).conf_int(obs=True)",
        "predict(m, d[1, ], interval = 'prediction')",
    ),
    "predict ten times the rows": (
        "fit.predict(ten, 'prediction')",
        "m.get_prediction(pten).conf_int(obs=True)",
        None,
    ),
    "HC3": ("fit.with_vcov('HC3').se", "m.model.fit(cov_type='HC3').bse", "sandwich::vcovHC(m)"),
    "CR1": (
        "fit.with_vcov(cluster='g').se",
        "m.get_robustcov_results('cluster', groups=p.g).bse",
        "sandwich::vcovCL(m, d$g)",
    ),
    "CR2": (
        "linmod.fit(G, d, vcov='CR2', cluster='g').tidy()",
        None,
        "estimatr::lm_robust(G, d, clusters = g)",
    ),
    "HAC": (
        "fit.with_vcov(lags=10).se",
        "m.get_robustcov_results('HAC', maxlags=10).bse",
        "sandwich::NeweyWest(m, 10, prewhite = FALSE)",
    ),
    "anova": ("fit.anova()", "sm.stats.anova_lm(m, typ=2)", "car::Anova(m)"),
    "test": ("fit.test('x0 = x1')", "m.f_test('x0 = x1')", "car::linearHypothesis(m, 'x0 = x1')"),
    "estimate": ("fit.estimate('x0 / x1')", None, "car::deltaMethod(m, 'x0 / x1')"),
    "means": ("fit.means('a')", None, "summary(emmeans::emmeans(m, 'a'))"),
    "pairs": ("fit.pairs('b')", None, "summary(pairs(emmeans::emmeans(m, 'b')), infer = TRUE)"),
    "slopes": ("fit.slopes('x0', by='a')", None, None),
    "compare": ("linmod.compare(small, fit)", "sm.stats.anova_lm(m0, m)", "anova(m0, m)"),
    "table": ("str(linmod.table(small, fit))", "str(sm.iolib.summary2.summary_col([m0, m]))", None),
    "best_subsets": ("linmod.best_subsets(F, d).tidy()", None, "summary(leaps::regsubsets(F, d))"),
    "stepwise": ("linmod.stepwise(G, d)", None, "step(lm(G, d), trace = 0)"),
    "cross_validate": (
        "fit.cross_validate()",
        "m.get_influence().ess_press",
        "sum(rstandard(m, type = 'predictive')^2)",
    ),
    "cross_validate, 10 folds": ("fit.cross_validate(10)", None, None),
    "augment": ("fit.augment()", "m.get_influence().cooks_distance", "cooks.distance(m)"),
    "dfbetas": ("fit.dfbetas()", None, "dfbetas(m)"),
    "vif": ("fit.vif()", None, "car::vif(m)"),
    "breusch_pagan": (
        "fit.diagnostic('breusch_pagan')",
        "dg.het_breuschpagan(m.resid, m.model.exog)",
        "lmtest::bptest(m)",
    ),
    "white": ("small.diagnostic('white')", "dg.het_white(m0.resid, m0.model.exog)", None),
    "breusch_godfrey": (
        "fit.diagnostic('breusch_godfrey')",
        "dg.acorr_breusch_godfrey(m, 1)",
        "lmtest::bgtest(m)",
    ),
    "durbin_watson": ("fit.diagnostic('durbin_watson')", None, "lmtest::dwtest(m)"),
    "reset": ("fit.diagnostic('reset')", "dg.linear_reset(m)", "lmtest::resettest(m)"),
    "jarque_bera": (
        "fit.diagnostic('jarque_bera')",
        "st.jarque_bera(m.model.endog - m.model.predict(m.params))",
        None,
    ),
    "outlier": ("fit.diagnostic('outlier')", None, "car::outlierTest(m)"),
    "check": ("fit.check()", None, None),
    "sensitivity": ("fit.sensitivity('x1')", None, None),
    "explain": ("fit.explain()", None, None),
    "steps": ("fit.steps()", None, None),
    "plot": (
        "fit.plot().savefig('p.png')",
        None,
        "{png('p.png', 1000, 770); par(mfrow = c(2, 2)); plot(m); dev.off()}",
    ),
    "report": ("fit.report('r.html')", None, None),
    "save and load": (
        "fit.save('n.json'), linmod.load('n.json')",
        "m.save('m.pickle'), sm.load('m.pickle')",
        None,
    ),
    "to_sql": ("fit.to_sql()", None, None),
    "simulate": ("linmod.simulate(len(d))", None, None),
    **{
        f"command {name}": (f"main(['{name}', 'd.csv', G, {more}])", None, None)
        for name, more in COMMANDS.items()
    },
    "command predict": (
        "main(['predict', 'm.json', 'd.csv', '-o', 'o.csv'])",
        "m.predict(pd.read_csv('d.csv')).to_csv('o.csv')",
        None,
    ),
}
FITTING = "fit, pandas strings"  # the fit that the others start from
FORMULAS = {
    "F": formula(5),
    "G": formula(5, " + a + b + x0:a"),
    "S": "y ~ bs(x0, df=6) + bs(x1, df=6) + x2",
    "K": formula(5, " + year + I(year**2) + I(year**3)"),
    "A": formula(5, " + I(x0 + x1)"),
}
R_CLOCK = """library(splines); d <- read.csv('d.csv', stringsAsFactors = TRUE); {formulas}; m <- lm(G, d); m0 <- lm(F, d)
clock <- function(f) {{ f(); t <- c()
  while (sum(t) < 0.2) {{ s <- Sys.time(); f(); t <- c(t, as.numeric(Sys.time() - s, units = 'secs')) }}
  cat('took', median(t), '\\n') }}
"""


def in_r(jobs):
    if not jobs or not shutil.which("Rscript"):
        return {}
    script = R_CLOCK.format(formulas="; ".join(f"{name} <- {text}" for name, text in FORMULAS.items()))
    Path("run.R").write_text(
        script
        + "".join(
            f"tryCatch(clock(function() {JOBS[job][2]}), error = function(e) cat('took nan\\n'))\n"
            for job in jobs
        )
    )
    printed = subprocess.run(["Rscript", "run.R"], capture_output=True, text=True).stdout.splitlines()
    times = [float(line.split()[1]) for line in printed if line.startswith("took")]
    return {job: took for job, took in zip(jobs, times, strict=True) if took > 0}


def measure(jobs):
    """For each job, the times of linmod, the Python peer and R at each size."""
    times = {job: ([], [], []) for job in jobs}
    for rows in SIZES:
        random, d = np.random.default_rng(0), table(rows, 5, a=4, b=12)
        labels = {
            "g": random.integers(0, rows // 100, rows),
            "many": np.arange(rows) % 5000,
            "year": random.integers(1990, 2025, rows),
        }
        names = {"d": d.with_columns(w=random.uniform(1, 2, rows), **labels), "pl": pl, "np": np, **FORMULAS}
        names["W"] = (
            random.normal(size=(2000 + rows // 20, 2000)) if any("2,000" in job for job in jobs) else None
        )
        exec(SETUP, names)
        due = {
            (job, k)
            for job in jobs
            for k in range(3)
            if JOBS[job][k] and (not k or all(t and t < 0.5 for t in times[job][k]))
        }
        due -= {("predict ten times the rows", 1)} if names["pten"] is None else set()
        found = in_r([job for job in jobs if (job, 2) in due and rows < SIZES[-1]])
        for job in jobs:
            for k in (0, 1):
                code = compile(JOBS[job][k] or "0", job, "eval")
                with contextlib.redirect_stdout(io.StringIO()):
                    times[job][k].append(seconds(lambda: eval(code, names), 0.2) if (job, k) in due else None)  # noqa: B023
            times[job][2].append(found.get(job))
    return times


def leads(ours, *peers):
    return [peer / own for times in peers for own, peer in zip(ours, times, strict=True) if peer]


def lead_with_the_fit(job, results):
    if not JOBS[job][0].startswith("fit.") or job == "update":
        return None
    both = zip(results[job], results[FITTING], strict=True)
    totals = [[a and b and a + b for a, b in zip(*sizes, strict=True)] for sizes in both]
    return min(leads(*totals), default=None)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        results = measure(
            [job for job in JOBS if job == FITTING or any(word in job for word in sys.argv[1:] or [""])]
        )
    print(
        "| Job |",
        *(f"{rows:,} rows |" for rows in SIZES),
        "Worst growth | Least lead | Over | With the fit |\n|---|--:|--:|--:|--:|--:|---|--:|",
    )
    for job, (ours, python, r) in sorted(results.items(), key=lambda item: min(leads(*item[1]), default=1e9)):
        least = min(leads(ours, python, r), default=None)
        peer = "R" if least in leads(ours, r) else "scikit-learn" if job == "scikit-learn" else "statsmodels"
        growth = max(ours[1] / ours[0], ours[2] / ours[1])
        print(
            f"| {job} |",
            *(f"{shown(t)} |" for t in ours),
            f"{growth:.1f}x |",
            f"{least:.1f}x | {peer} |" if least else " | |",
            f"{whole:.1f}x |" if (whole := lead_with_the_fit(job, results)) else " |",
        )
