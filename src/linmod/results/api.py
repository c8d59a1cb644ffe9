"""The functions that make a Fit."""

from collections.abc import Sequence
from typing import Any, Literal

from linmod.errors import LinmodError
from linmod.formula.recipe import Roles
from linmod.formula.syntax import quoted
from linmod.passes.fitting import fit_model
from linmod.passes.model import Model
from linmod.passes.schema import match
from linmod.results.atomic import PathLike
from linmod.results.fit import Fit
from linmod.results.options import column_name, covariance_choice, strict
from linmod.results.storage import document
from linmod.sources.arrays import named_columns
from linmod.sources.base import Source
from linmod.sources.opening import is_paths, source_of
from linmod.stats.variance import sandwich


@strict
def fit(
    formula: str,
    data: Any,
    *,
    weights: str | None = None,
    counts: str | None = None,
    vcov: str | None = None,
    cluster: str | Sequence[str] | None = None,
    lags: int | None = None,
) -> Fit:
    """Fit a formula by least squares.

    Args:
        formula: Such as "price ~ area + log(age) + district".
        data: A Polars, pandas, Arrow, Dask or Spark frame; a dict of columns; a path, glob or list
            of paths; a source from `read`; or a function that returns a fresh iterator of frames.
        weights: A column of precision weights, inversely proportional to each row's variance.
        counts: A column of frequencies: the same as repeating the rows.
        vcov: "classical", "HC0" to "HC3", "robust" (HC3), "CR0" to "CR3", or "HAC".
        cluster: One or two columns of cluster labels. The default `vcov` is then "CR1".
        lags: The Newey-West lag, for "HAC".
    """
    choice = covariance_choice(vcov, cluster, lags)
    model = fitted_model(formula, data, weights, counts, choice.cluster)
    return Fit(model, sandwich.covariance_of(model, choice))


def fitted_model(
    formula: str, data: Any, weights: str | None, counts: str | None, others: tuple[str, ...]
) -> Model:
    roles = Roles(column_name("weights", weights), column_name("counts", counts), others)
    return fit_model(*match(formula, source_of(data), roles))


@strict
def fit_arrays(
    X: Any,
    y: Any,
    *,
    intercept: bool = True,
    names: Sequence[str] | None = None,
    weights: Any = None,
    counts: Any = None,
    vcov: str | None = None,
    cluster: Any = None,
    lags: int | None = None,
) -> Fit:
    """Fit `y` on the columns of `X`. The other options are those of `fit`, given as arrays.

    The columns are called `names`, else by a frame's own names, else x0, x1, and so on.
    """
    columns = named_columns(X, names)
    terms = [quoted(name) for name in columns]
    if not intercept or not terms:
        terms.insert(0, "1" if intercept else "0")

    def include(values: Any, name: str) -> Any:
        if values is None:
            return None
        if isinstance(values, str):
            raise LinmodError(f"In fit_arrays, {name} must be an array with a value for each row.")
        name = own if isinstance(own := getattr(values, "name", None), str) and own else name
        while name in columns:
            name += "_"
        columns[name] = values
        return name

    if y is None:
        raise LinmodError("y must be an array with a value for each row.")
    ways = [] if cluster is None else [cluster]
    if getattr(cluster, "ndim", 1) == 2 or hasattr(cluster, "columns"):
        ways = list(named_columns(cluster, None).values())
    elif (
        isinstance(cluster, list | tuple)
        and cluster
        and all(hasattr(w, "__len__") and not isinstance(w, str) for w in cluster)
    ):
        ways = list(cluster)
    return fit(
        f"{quoted(include(y, 'y'))} ~ {' + '.join(terms)}",
        columns,
        weights=include(weights, "weights"),
        counts=include(counts, "counts"),
        vcov=vcov,
        cluster=[include(way, "cluster") for way in ways] or None,
        lags=lags,
    )


@strict
def read(
    path: PathLike | Sequence[PathLike],
    *,
    separator: str | None = None,
    decimal: Literal[".", ","] | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    date_format: str | None = None,
    missing: str | float | Sequence[str | float] | None = None,
    text: str | Sequence[str] = (),
    skip: int | Sequence[int] = (),
    totals: bool = True,
) -> Source:
    """Files with reading options, to pass as `data` when the defaults must ask.

    Args:
        path: A file, folder or glob, a list of them, or "-" for standard input.
        separator: The character between cells; " " for any white space.
        decimal: The decimal mark.
        encoding: Such as "cp1251".
        sheet: A workbook's sheet, by name or by number from 1.
        date_format: In `strptime` codes, such as "%d/%m/%Y".
        missing: More spellings of a missing value. With "" among them, they are the only ones of a missing level.
        text: Columns to read as text, whatever they look like.
        skip: Line numbers to leave out, counting from 1.
        totals: Whether to refuse a row that looks like totals.
    """
    from linmod.sources.files.source import files
    from linmod.sources.files.table import Options

    if not is_paths(path):
        raise LinmodError(f"read takes a path or a list of them, not a {type(path).__name__}.")
    given: Any = separator, decimal, encoding, sheet, date_format, missing, text, skip, totals
    return files(path, Options(*given))


def load(path: PathLike) -> Fit:
    """Read a model that `Fit.save` wrote. Nothing in the file is run as code."""
    return Fit(*document.load(path))
