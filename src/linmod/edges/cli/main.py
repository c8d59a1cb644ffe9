"""The command line's grammar, and how it ends. It imports nothing heavy, so help is instant."""

import argparse
import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from linmod import __version__
from linmod.errors import LinmodError, LinmodWarning

FORMATS = ("text", "json", "csv", "markdown", "latex")

_EXAMPLES = {
    "fit": (
        "fit a formula and print the summary",
        'linmod fit houses.csv "price ~ area + age + district"',
        'linmod fit wages.parquet "log(wage) ~ school + poly(years, 2)" --cluster firm',
        'linmod fit houses.csv "price ~ ." --save model.json --format json',
    ),
    "predict": (
        "predict new rows with a saved model, as CSV",
        "linmod predict model.json new.csv --interval prediction > prices.csv",
    ),
    "anova": ("test each term", 'linmod anova trial.csv "yield ~ variety * site" --type 3'),
    "select": (
        "choose terms, and fit the chosen model",
        'linmod select houses.csv "price ~ ." --criterion bic --keep area',
        'linmod select houses.csv "price ~ ." --method stepwise',
    ),
    "check": (
        "judge the assumptions, and say what to do next",
        'linmod check houses.csv "price ~ area + age"',
    ),
    "explain": ("put the fit in plain sentences", 'linmod explain wages.csv "log(wage) ~ school + sex"'),
    "steps": ("write the calculation out", 'linmod steps points.csv "y ~ x" --format latex'),
    "plot": (
        "draw a plot to a PNG, SVG or PDF file",
        'linmod plot houses.csv "price ~ area + age" --output diagnostics.png',
        'linmod plot houses.csv "price ~ area + age" --kind effects --term area --output area.svg',
    ),
    "demo": ("fit 200 simulated houses and predict a new one", "linmod demo"),
}


def _command(commands: Any, name: str, formats: Sequence[str] = FORMATS) -> Any:
    purpose, *examples = _EXAMPLES[name]
    parser = commands.add_parser(
        name,
        help=purpose,
        description=f"{purpose[0].upper()}{purpose[1:]}.",
        epilog="examples:\n  " + "\n  ".join(examples),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    if formats:
        parser.add_argument("--format", choices=formats, default=formats[0], help=f"default: {formats[0]}")
    return parser


def _data(parser: Any) -> None:
    parser.add_argument("data", metavar="DATA", help="a file, folder or glob; - for standard input")
    group = parser.add_argument_group("reading, where the defaults must ask")
    group.add_argument("--separator", metavar="CHAR", help="between cells; 'tab', or ' ' for any white space")
    group.add_argument("--decimal", metavar="MARK", choices=(".", ","), help="the decimal mark")
    group.add_argument("--encoding", metavar="NAME", help="such as cp1251")
    group.add_argument("--sheet", metavar="NAME", help="a workbook's sheet, by name or by number from 1")
    group.add_argument("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y")
    group.add_argument("--missing", metavar="TEXT", action="append", help="a spelling of a missing value")
    group.add_argument(
        "--text", metavar="COLUMN", action="append", default=[], help="read this column as text"
    )
    group.add_argument(
        "--skip", metavar="LINE", type=int, action="append", default=[], help="leave this line out"
    )
    group.add_argument("--no-totals", dest="totals", action="store_false", help="take no row for totals")


def _model(parser: Any) -> Any:
    _data(parser)
    parser.add_argument("formula", metavar="FORMULA", help='such as "y ~ a + b"')
    group = parser.add_argument_group("the model")
    group.add_argument("--weights", metavar="COLUMN", help="precision weights")
    group.add_argument("--counts", metavar="COLUMN", help="how often each row occurred")
    group.add_argument("--vcov", metavar="KIND", help="classical, HC0 to HC3, robust, CR0 to CR3, or HAC")
    group.add_argument(
        "--cluster", metavar="COLUMN", action="append", help="cluster labels; twice for two ways"
    )
    group.add_argument("--lags", type=int, metavar="N", help="the Newey-West lag")
    return parser


def _level(parser: Any) -> None:
    parser.add_argument("--level", type=float, default=0.95, help="the intervals' coverage (default: 0.95)")


def _outputs(parser: Any) -> None:
    _level(parser)
    parser.add_argument("--save", metavar="MODEL.json", help="write the model, without any rows")
    parser.add_argument("--report", metavar="OUT.html", help="write a self-contained report")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="linmod",
        description="Linear regression, with its inference, checks and predictions.",
        epilog="examples:\n  " + "\n  ".join(_EXAMPLES[name][1] for name in ("demo", "fit", "predict")),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"linmod {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    fit = _model(_command(commands, "fit"))
    fit.add_argument("--by", metavar="COLUMN", action="append", help="one fit for each group")
    _outputs(fit)

    predict = _command(commands, "predict", ("csv", "json", "text", "markdown", "latex"))
    predict.add_argument("model", metavar="MODEL.json", help="from fit --save")
    _data(predict)
    predict.add_argument("--interval", choices=("confidence", "prediction"))
    _level(predict)
    predict.add_argument("--weights", metavar="COLUMN", help="the new rows' precision, for their interval")
    predict.add_argument("--output", "-o", metavar="FILE", help="write here instead of to standard output")

    predict.add_argument("--back-transform", choices=("median", "mean"), help="for a logged response")

    anova = _model(_command(commands, "anova"))
    anova.add_argument("--type", type=int, choices=(1, 2, 3), default=2, help="default: 2")

    select = _model(_command(commands, "select"))
    select.add_argument(
        "--method", choices=("subsets", "stepwise"), default="subsets", help="default: subsets"
    )
    select.add_argument(
        "--criterion", choices=("aic", "bic", "cp", "adj_r2"), help="default: bic; aic for stepwise"
    )
    select.add_argument("--keep", metavar="TERM", action="append", help="a term that stays in")
    select.add_argument("--max-size", type=int, metavar="N", help="the most terms to try in subsets")
    _outputs(select)

    _model(_command(commands, "check"))

    explain = _model(_command(commands, "explain"))
    explain.add_argument("--term", help="only this predictor")
    _level(explain)

    _model(_command(commands, "steps", ("text", "markdown", "latex")))

    plot = _model(_command(commands, "plot", ()))
    kinds = "residuals, qq, scale_location, leverage, fit, predicted, coefficients, added_variable, partial_residual"
    plot.add_argument(
        "--kind",
        default="diagnostics",
        help=f"diagnostics (the default), {kinds}, effects, plane or projection",
    )
    plot.add_argument("--term", action="append", help="a predictor or coefficient to show")
    plot.add_argument("--output", "-o", metavar="FILE", required=True, help="its ending chooses the format")
    _level(plot)

    _outputs(_command(commands, "demo"))
    return parser


def _interrupt(*_: object) -> None:
    raise KeyboardInterrupt


def _complain(message: object, *_: object, **__: object) -> None:
    from linmod.edges.grid import plain

    print("linmod:", "\n".join(map(plain, str(message).split("\n"))), file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. A refusal gives 2, an interruption 130 and a closed pipe 141."""
    args = build_parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    previous = signal.signal(signal.SIGTERM, _interrupt)  # so that drafts are cleared away
    try:
        from linmod.edges.cli import commands

        with warnings.catch_warnings():
            warnings.simplefilter("always", LinmodWarning)
            warnings.showwarning = _complain
            getattr(commands, args.command)(args)
        sys.stdout.flush()
    except LinmodError as error:
        _complain(error)
        return 2
    except MemoryError:
        _complain("There is not enough memory for this model.")
        return 2
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the exit flushes it again
        if isinstance(error, BrokenPipeError):
            return 141
        _complain(f"{error.strerror or error}.")
        return 2
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 0
