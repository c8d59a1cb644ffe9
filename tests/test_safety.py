"""Limits, fuzzing, and text that must stay text."""

import contextlib
import copy
import json
import os
import random
import signal
import subprocess
import sys
import warnings

import polars as pl
import pytest

import linmod
from linmod import LinmodError
from linmod.results.atomic import replacing
from linmod.results.storage import document as saved

TRIALS = int(os.environ.get("LINMOD_FUZZ_TRIALS", 1500))
FUNCTIONS = "I I I C log sqrt abs poly bs ns scale mean sd center offset ifelse pmax power floor Q"
LINMOD = [sys.executable, "-m", "linmod"]
posix = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


@pytest.mark.parametrize(
    "right",
    [
        "x + " * 60_000 + "x",
        "(" * 5000 + "x" + ")" * 5000,
        "I(" + "x * " * 5000 + "x)",
        "I(" + "-" * 5000 + "x)",
        " * ".join(f"I(x + {k})" for k in range(40)),
        "(" + " + ".join(f"I(x + {k})" for k in range(200)) + ")^200",
        "poly(x, 1e9)",
        "bs(x, 900):bs(z, 900)",
        "C(x):C(z):C(w)",
    ],
    ids=lambda right: right[:14],
)
def test_input_past_a_limit_is_refused(data, right):
    with pytest.raises(LinmodError, match=r"limit|from 1 to"):
        linmod.fit(f"y ~ {right}", data)


def test_an_oversized_model_is_refused_unread(tmp_path):
    with (tmp_path / "big.json").open("wb") as file:
        file.truncate(saved.MOST_BYTES + 1)
    with pytest.raises(LinmodError, match="limit"):
        linmod.load(tmp_path / "big.json")


def random_expression(rng, depth):
    atoms = [
        "x",
        "z",
        "g",
        "h",
        "k",
        "0",
        "1",
        "2",
        "3",
        "0.5",
        "1e999",
        ".",
        '"a"',
        "True",
        "`x`",
        "c(1, 4)",
        "nope",
    ]
    if depth == 0 or rng.random() < 0.25:
        return rng.choice(atoms[:5] if rng.random() < 0.6 else atoms)
    parts = [random_expression(rng, depth - 1) for _ in range(3)]
    if rng.random() < 0.5:
        operator = rng.choice(
            ["+", "+", "+", "-", "*", ":", "/", "^", "%in%", "%%", "|", "==", ">", "&", "~"]
        )
        return rng.choice(["{} {} {}", "({} {} {})", "-{} {} {}"]).format(parts[0], operator, parts[1])
    function = rng.choice(FUNCTIONS.split())
    keyword = rng.choice(["", "", "df=", "ref=", "knots=", "raw=", "degree=", "levels=", "Boundary.knots="])
    return f"{function}({rng.choice([parts[0]] * 3 + [f'{parts[0]}, {keyword}{parts[1]}', ', '.join(parts), ''])})"


def test_any_formula_gives_a_fit_or_a_refusal(data):
    rng, rows, fitted = random.Random(0), data[:30].select("y", "x", "z", "g", "h", "k"), 0
    for _ in range(TRIALS):
        formula = f"{'y' if rng.random() < 0.85 else random_expression(rng, 2)} ~ {random_expression(rng, 3)}"
        if rng.random() < 0.15:
            at = rng.randrange(len(formula))
            formula = formula[:at] + rng.choice("()[]`\"',=!\\\0\n্é ") + formula[at + rng.randrange(2) :]
        with contextlib.suppress(LinmodError), warnings.catch_warnings():
            warnings.simplefilter("ignore", linmod.LinmodWarning)
            print(repr(formula))
            fit = linmod.fit(formula, rows)
            fitted += bool(str(fit)) and len(fit.predict(rows)) == 30
    assert fitted > TRIALS / 10


def test_any_model_file_gives_a_fit_or_a_refusal(data, tmp_path):
    """The checksum is renewed after each change, so that the checks behind it are reached."""
    rng, path, documents = random.Random(0), tmp_path / "m.json", []
    for formula, options in [
        ("log(y) ~ ns(x, 2) + poly(z, 2) + g + I(2 * z)", {"vcov": "CR2", "cluster": "firm"}),
        ("y ~ 0 + g + x", {}),
    ]:
        linmod.fit(formula, data, **options).save(path)
        documents.append(json.loads(path.read_text()))
    junk = [
        None,
        True,
        -1,
        0,
        3,
        10**30,
        0.0,
        -1.5,
        1e308,
        "",
        "x",
        "y ~ z",
        [],
        [0],
        [1.0],
        [[]],
        {},
        {"at": [], "values": []},
    ]
    for _ in range(TRIALS):
        document = copy.deepcopy(rng.choice(documents))
        parent, key = document, "model"
        while (
            isinstance(parent[key], dict | list) and parent[key] and (key == "model" or rng.random() < 0.85)
        ):
            parent = parent[key]
            key = rng.choice(list(parent)) if isinstance(parent, dict) else rng.randrange(len(parent))
        parent.pop(key) if rng.random() < 0.2 else parent.__setitem__(key, rng.choice(junk))
        path.write_text(json.dumps(document | {"sha256": saved._digest(document["model"])}))
        with contextlib.suppress(LinmodError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            print(key)
            loaded = linmod.load(path)
            assert str(loaded)
            assert len(loaded.predict(data[:3], "prediction")) == 3


def test_text_stays_text(data, tmp_path):
    name = "=<b>[red]$x$|\\a*_\x1b[31m"
    fit = linmod.fit("y ~ .", data.select("y", pl.col("x").alias(name)))
    table = linmod.table(fit)
    assert "\x1b" not in str(fit) + str(table) + str(fit.explain())
    assert "<b>" not in fit._repr_html_() + table.to_html() + table.to_markdown() + fit.check().to_html()
    assert r"\[red\]\$x\$\|\\a\*\_" in table.to_markdown()
    assert r"\$x\$\textbar{}\textbackslash{}a" in table.to_latex()
    data.select("y", pl.col("x").alias("=SUM(A1)")).write_csv(tmp_path / "a.csv")
    printed = subprocess.check_output(
        [*LINMOD, "fit", tmp_path / "a.csv", "y ~ .", "--format", "csv"], text=True
    )
    assert "\n'=SUM(A1)," in printed


def test_an_output_never_overwrites_an_input(data, tmp_path):
    data.write_csv(path := tmp_path / "a.csv")
    (tmp_path / "link").symlink_to(path)
    fit, before = linmod.fit("y ~ x", path), path.read_bytes()
    for write in (fit.save, fit.report):
        with pytest.raises(LinmodError, match="is an input"):
            write(tmp_path / "link")
    assert path.read_bytes() == before


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "out").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


@posix
def test_a_full_disk_a_closed_pipe_and_ctrl_c_leave_no_traceback(data, tmp_path):
    import resource

    pl.concat([data] * 100).write_csv(tmp_path / "a.csv")
    linmod.fit("y ~ x", data).save(tmp_path / "m.json")
    command, pipes = (
        [*LINMOD, "predict", "m.json", "a.csv"],
        {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "cwd": tmp_path},
    )
    full = subprocess.run(
        [*command, "-o", "out.csv"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9999, 9999)),
        **pipes,
    )
    assert (full.returncode, full.stderr) == (2, b"linmod: Cannot write out.csv: File too large.\n")
    assert len(list(tmp_path.iterdir())) == 2
    for stop, code in (
        (lambda process: process.stdout.close(), 141),
        (lambda process: process.send_signal(signal.SIGINT), 130),
    ):
        with subprocess.Popen(command, **pipes) as process:
            process.stdout.readline()
            stop(process)
            process.stdout.closed or process.stdout.read()
            assert (process.wait(), process.stderr.read()) == (code, b"")
