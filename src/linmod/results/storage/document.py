"""The saved form of a model: versioned JSON with sums and constants, and no rows.

The fields are listed in docs/methods.md. A change to them needs a new version, and a migration.
"""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from linmod.errors import LinmodError
from linmod.passes.model import Model
from linmod.results.atomic import PathLike, replacing
from linmod.results.storage.estimates import (
    absorbed_fields,
    covariance_fields,
    read_absorbed,
    read_covariance,
    read_solution,
    solution_fields,
)
from linmod.results.storage.fields import Fields
from linmod.results.storage.inputs import design_fields, read_design, read_rows, row_fields
from linmod.stats.variance.covariance import Covariance

FORMAT, VERSION = "linmod-model", 1
MOST_BYTES = 256 * 2**20


def _digest(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, allow_nan=False).encode()).hexdigest()


def save(path: PathLike, model: Model, covariance: Covariance, smearing: float | None) -> None:
    content = {
        "design": design_fields(model.design),
        "rows": row_fields(model),
        "solution": solution_fields(model.solution),
        "covariance": covariance_fields(covariance),
        "absorbed": model.absorbed and absorbed_fields(model.absorbed),
        "smearing": smearing,
        "notes": list(model.notes),
    }
    text = json.dumps({"format": FORMAT, "version": VERSION, "sha256": _digest(content), "model": content})
    if len(text) > MOST_BYTES:
        raise LinmodError(f"The model would be larger than {MOST_BYTES >> 20} MB, the limit for a saved one.")
    with replacing(path, model.source.paths if model.source else ()) as file:
        file.write(text.encode())


def load(path: PathLike) -> tuple[Model, Covariance, float | None]:
    name = os.fspath(path)
    try:
        with Path(path).expanduser().open("rb") as file:
            if os.fstat(file.fileno()).st_size > MOST_BYTES:
                raise LinmodError(
                    f"{name} is larger than {MOST_BYTES >> 20} MB, the limit for a saved model."
                )
            raw = file.read(MOST_BYTES)
    except OSError as error:
        raise LinmodError(f"Cannot read {name}: {error.strerror}.") from error
    try:
        document = json.loads(raw)
    except (ValueError, RecursionError) as error:
        raise LinmodError(f"{name} is damaged, or is not a linmod model: it is not valid JSON.") from error
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise LinmodError(f"{name} is not a linmod model. Write one with fit.save() or --save.")
    if isinstance(version := document.get("version"), int) and version > VERSION:
        raise LinmodError(
            f"{name} has format version {version}, from a newer linmod. This one reads up to {VERSION}; upgrade it."
        )
    try:
        if version != VERSION or document["sha256"] != _digest(document["model"]):
            raise ValueError("its content does not match its version and checksum")
        with np.errstate(all="raise", under="ignore"):
            return _read(Fields(document["model"]))
    except (ValueError, LookupError, TypeError, ArithmeticError, RecursionError) as error:
        raise LinmodError(f"{name} is damaged: {error}. Save the model again.") from error


def _read(fields: Fields) -> tuple[Model, Covariance, float | None]:
    design = read_design(fields.part("design"))
    account, ranges = read_rows(fields.part("rows"), design)
    solution = read_solution(fields.part("solution"), design)
    absorbed = read_absorbed(fields.part("absorbed"), design, solution) if design.formula.absorbed else None
    model = Model(design, account, ranges, solution, None, fields.texts("notes"), absorbed=absorbed)
    return model, read_covariance(fields.part("covariance"), model), fields.optional("smearing", float)
