"""Linear regression: right to the last digit, fast, and clear about what a fit shows.

>>> import linmod
>>> fit = linmod.fit("price ~ area + age + rooms", linmod.datasets.housing())
>>> round(fit.coef["area"], 3)
0.46
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from linmod.errors import LinmodError, LinmodWarning

if TYPE_CHECKING:
    from linmod import datasets as datasets
    from linmod.edges.models import table as table
    from linmod.results.api import fit as fit
    from linmod.results.api import fit_arrays as fit_arrays
    from linmod.results.api import load as load
    from linmod.results.api import read as read
    from linmod.results.choice import Subsets as Subsets
    from linmod.results.choice import best_subsets as best_subsets
    from linmod.results.choice import compare as compare
    from linmod.results.choice import stepwise as stepwise
    from linmod.results.fit import Fit as Fit
    from linmod.results.fits import Fits as Fits
    from linmod.results.grouped import fit_by as fit_by
    from linmod.simulation import simulate as simulate
    from linmod.stats.variance.covariance import Test as Test

__version__ = "0.1.0"

# Names load on first use, so that `import linmod` and `linmod --help` take no time.
_HOMES = {
    "Fit": "results.fit",
    "fit": "results.api",
    "fit_arrays": "results.api",
    "load": "results.api",
    "compare": "results.choice",
    "best_subsets": "results.choice",
    "stepwise": "results.choice",
    "Subsets": "results.choice",
    "table": "edges.models",
    "Test": "stats.covariance",
    "simulate": "simulation",
    "read": "results.api",
    "fit_by": "results.grouped",
    "Fits": "results.fits",
}
__all__ = ["LinmodError", "LinmodWarning", "datasets", *_HOMES]


def __getattr__(name: str) -> Any:
    if name in ("datasets", "sklearn"):
        return import_module(f"linmod.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'linmod' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"linmod.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
