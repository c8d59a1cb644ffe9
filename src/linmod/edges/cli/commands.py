"""What each command does."""

import sys
import warnings
from argparse import Namespace
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

import linmod
from linmod.edges.cli.output import csv_of, json_of, page_of, show
from linmod.edges.page import Bullets, Heading, Lines, Page
from linmod.edges.summary import describe, summary
from linmod.errors import require_choice
from linmod.results.atomic import refuse_overwriting, replacing
from linmod.results.fit import Fit
from linmod.sources.base import empty_batch, table


def _source(args: Namespace) -> Any:
    names = ("separator", "decimal", "encoding", "sheet", "date_format", "missing", "text", "skip", "totals")
    source = linmod.read(args.data, **{name: getattr(args, name) for name in names})
    outputs = [path for name in ("save", "report", "output") if (path := getattr(args, name, None))]
    if len({Path(path).resolve() for path in outputs}) < len(outputs):
        raise linmod.LinmodError("--save and --report need different paths.")
    for path in outputs:  # before any long work
        refuse_overwriting(path, source.paths)
    return source


def _options(args: Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in ("weights", "counts", "vcov", "cluster", "lags")}


def _fitted(args: Namespace) -> Fit:
    return linmod.fit(args.formula, _source(args), **_options(args))


def _present(args: Namespace, result: Fit, *more: Any, **extra: Any) -> None:
    tidy = result.tidy(args.level)
    if args.save:
        result.save(args.save)
    if args.report:
        result.report(args.report)
    record = {"formula": result.formula, "vcov": result.vcov, "coefficients": tidy}
    record |= {"statistics": result.glance(), "notes": result.notes, **extra}
    show(args.format, Page([*summary(result, args.level).parts, *more]), tidy, record, result.notes)


def fit(args: Namespace) -> None:
    if not args.by:
        return _present(args, _fitted(args))
    if args.save or args.report:
        raise linmod.LinmodError("--save and --report take one model, so they cannot go with --by.")
    fits = linmod.fit_by(args.formula, _source(args), args.by, **_options(args))
    tidy = fits.tidy(args.level)
    page = Page([]) if args.format in ("csv", "json") else fits._page(args.level, None)
    show(
        args.format,
        page,
        tidy,
        {"coefficients": tidy, "statistics": fits.glance(), "notes": fits.notes},
        fits.notes,
    )


def anova(args: Namespace) -> None:
    result = _fitted(args)
    found = result.anova(args.type)
    heading = Heading(f"Type {'I' * args.type} analysis of variance: {result.formula}")
    notes = [f"{row['term']}: {row['note']}" for row in found.to_dicts() if row.get("note")]
    shown = found.drop("vcov", "note", strict=False)
    page = page_of(shown, heading, describe(result), notes=[*notes, *result.notes])
    show(args.format, page, found, {"anova": found, "vcov": result.vcov, "notes": result.notes}, result.notes)


def select(args: Namespace) -> None:
    options = _options(args) | {"keep": args.keep}
    if args.method == "stepwise":
        if args.max_size is not None:
            raise linmod.LinmodError("--max-size goes with --method subsets.")
        return _present(
            args, linmod.stepwise(args.formula, _source(args), args.criterion or "aic", **options)
        )
    found = linmod.best_subsets(args.formula, _source(args), max_size=args.max_size, **options)
    _present(args, found.best(args.criterion or "bic"), *found._page().parts, subsets=found.tidy())


def check(args: Namespace) -> None:
    result = _fitted(args)
    found = result.check()
    page = Page([*found.parts, Bullets(result.notes)])
    show(args.format, page, found.tidy(), {"checks": found.tidy(), "notes": result.notes}, result.notes)


def explain(args: Namespace) -> None:
    result = _fitted(args)
    found = result.explain(args.term, level=args.level)
    page = Page([*found.parts, Bullets(result.notes)])
    record = {"text": str(found), "slopes": found.tidy(), "notes": result.notes}
    show(args.format, page, found.tidy(), record, result.notes)


def steps(args: Namespace) -> None:
    print(getattr(_fitted(args).steps(), f"to_{args.format}")())


def plot(args: Namespace) -> None:
    form = Path(args.output).suffix[1:].lower()
    require_choice("The ending of --output", form, ("png", "svg", "pdf", "jpg", "jpeg", "eps"))
    result = _fitted(args)
    with replacing(args.output, result._model.reread().source.paths) as file:
        result.plot(args.kind, term=args.term, level=args.level).savefig(file, format=form, dpi=150)


def demo(args: Namespace) -> None:
    result = linmod.fit("price ~ area + age + rooms", linmod.datasets.housing())
    house = result.predict({"area": 120, "age": 10, "rooms": 4}, "prediction", args.level).row(0, named=True)
    words = [
        f"Predicted price: {house['prediction']:.2f}",
        f"{100 * args.level:g}% prediction interval: {house['low']:.2f} to {house['high']:.2f}",
    ]
    _present(args, result, Heading("A new house: area 120, age 10, rooms 4"), Lines(words), prediction=house)


def predict(args: Namespace) -> None:
    work, source = linmod.load(args.model)._prediction(
        _source(args), args.interval, args.level, args.weights, args.back_transform
    )

    def frames() -> Iterator[pl.DataFrame]:
        yield table(work(empty_batch(work.request())), False)
        yield from source.map(work.request(), lambda batch: table(work(batch), False))

    def pieces() -> Iterator[str]:
        if args.format == "csv":  # streamed; the header waits until the first rows have been read
            rest = frames()
            yield csv_of(pl.concat(islice(rest, 2)))
            yield from (csv_of(frame, header=False) for frame in rest)
        else:
            whole = pl.concat(frames())
            text = json_of(whole) if args.format == "json" else getattr(page_of(whole), f"to_{args.format}")()
            yield f"{text}\n"

    if args.output:
        with replacing(args.output, [args.model, *source.paths]) as file:
            file.writelines(piece.encode() for piece in pieces())
    else:
        sys.stdout.writelines(pieces())
    if said := work.shortfall():
        warnings.warn(said, linmod.LinmodWarning, stacklevel=1)
