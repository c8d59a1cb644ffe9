"""How often check() raises a false alarm, and how often it catches a planted flaw.

python benchmarks/verdicts.py [TRIALS]
"""

import sys

import linmod

SIZES = (30, 200, 2000)
# The assumption that each flaw breaks, the options that plant it, and the sizes at which it does harm.
FLAWS = {
    "curve": ("linearity", {"flaw": "curve", "strength": 1.5}, SIZES),
    "unequal variance": ("equal_variance", {"flaw": "unequal_variance"}, SIZES),
    "autocorrelation": ("independence", {"flaw": "autocorrelation"}, SIZES),
    "clusters": ("independence", {"flaw": "clusters"}, SIZES),
    "strong unequal variance": ("equal_variance", {"flaw": "unequal_variance", "strength": 2}, SIZES),
    "skew": ("normality", {"flaw": "skew"}, SIZES[:2]),
    "collinearity": ("collinearity", {"correlation": 0.998}, SIZES),
    "outlier": ("influence", {"flaw": "outlier"}, SIZES),
}


def problems(n, seed, slopes=2, **options):
    data = linmod.simulate(n, [1] * (slopes + 1), seed=seed, **options).drop("cluster", strict=False)
    table = linmod.fit("y ~ .", data).check().tidy()
    return set(table.filter(table["verdict"] == "problem")["assumption"])


def false_alarms(n, trials):
    """On sound data with one to five predictors, which are moderately correlated."""
    return sum(bool(problems(n, seed, 1 + seed % 5, correlation=0.3)) for seed in range(trials)) / trials


def caught(name, n, trials):
    assumption, options, _ = FLAWS[name]
    return sum(assumption in problems(n, seed, **options) for seed in range(trials)) / trials


if __name__ == "__main__":
    trials = int(sys.argv[1]) if sys.argv[1:] else 1000
    print(f"{'rows':24}", *(f"{n:>7}" for n in SIZES))
    print(f"{'false alarms':24}", *(f"{false_alarms(n, trials):7.1%}" for n in SIZES))
    for name, (_, _, sizes) in FLAWS.items():
        print(f"{name:24}", *(f"{caught(name, n, trials):7.1%}" for n in sizes))
