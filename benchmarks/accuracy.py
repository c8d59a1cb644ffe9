"""Correct digits in the worst coefficient of NIST's certified linear regression problems.

python benchmarks/accuracy.py FOLDER     a folder with NIST StRD's files, Filip.dat and the rest
"""

import re
import sys
import warnings
from pathlib import Path

import numpy as np
import statsmodels.api as sm
from sklearn.linear_model import LinearRegression

import linmod


def digits(path):
    """Each tool with its default settings."""
    certified = dict(re.findall(r"B(\d+) +(\S+) +\S+ *$", path.read_text(), re.MULTILINE))
    y, *x = np.loadtxt(path, skiprows=60).T
    intercept = "0" in certified
    degree = len(certified) - intercept if len(x) == 1 else 1
    terms = " + ".join(f"poly(x{j}, {degree}, raw=True)" for j in range(len(x)))
    X = np.column_stack([column**k for column in x for k in range(1, degree + 1)])
    learner = LinearRegression(fit_intercept=intercept).fit(X, y)
    answers = [
        linmod.fit(
            f"y ~ {int(intercept)} + {terms}", {"y": y} | {f"x{j}": column for j, column in enumerate(x)}
        ).coef,
        sm.OLS(y, sm.add_constant(X) if intercept else X).fit().params,
        [learner.intercept_] * intercept + list(learner.coef_),
    ]
    errors = np.abs(np.array(answers) / np.array(list(certified.values()), float) - 1).max(axis=1)
    return np.abs(np.log10(np.clip(errors, 1e-15, 1)))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print("| Problem | linmod | statsmodels | scikit-learn |\n|---|--:|--:|--:|")
    for path in sorted(Path(sys.argv[1]).glob("*.dat")):
        print(f"| {path.stem} |", *(f"{value:.1f} |" for value in digits(path)))
