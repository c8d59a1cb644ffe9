"""Files as people save them: each fits like the frame it came from, or is refused for its real cause."""

import bz2
import gzip
import io
import lzma
import sys
import zipfile
from datetime import date, timedelta

import numpy as np
import openpyxl
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
from numpy.testing import assert_allclose

import linmod
from linmod import LinmodError

FORMULA = "pay ~ hours + town + day"
_RNG = np.random.default_rng(0)
TABLE = pl.DataFrame(
    {
        "pay": _RNG.normal(3000, 900, 24).round(2),
        "hours": _RNG.integers(-9, 60, 24),
        "town": ["Åre", "Genève", "None", "St Ives"] * 6,
        "day": [date(2021, 1, 1) + timedelta(int(k)) for k in _RNG.integers(0, 900, 24)],
    }
)


def lines(separator=",", **spellings):
    def cell(name, value):
        text = spellings.get(name, str)(value)
        return f'"{text}"' if separator in text else text

    rows = [[cell(name, value) for name, value in row.items()] for row in TABLE.iter_rows(named=True)]
    return [separator.join(row) for row in (TABLE.columns, *rows)]


def text(*arguments, **spellings):
    return "\n".join(lines(*arguments, **spellings)) + "\n"


def with_column(name, cells, rows=None):
    return "".join(f"{line},{cells.get(i, 'ok') if i else name}\n" for i, line in enumerate(rows or lines()))


def european(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


CLEAN = text()
SAME = {
    **{f"separator {s!r}": text(s) for s in ";\t| "},
    "aligned columns": text(" ").replace(",", " ").replace("\n", "  \n   ").replace(" 20", "\t  20"),
    "sep line": "sep=:\n" + text(":"),
    "titles": 'Pay, by town\n"made, 2024",,,\n\n' + CLEAN,
    "comments": "# hours and pay\n# " + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n,,,\n\n", 5),
    "index": "".join(f"{i - 1 if i else ''},{line}\n" for i, line in enumerate(lines())),
    "R row names": "".join(f'"{i}" ' * bool(i) + f"{line}\n" for i, line in enumerate(lines(" "))),
    "trailing columns": CLEAN.replace("\n", ",,\n"),
    "trailing separator": "\n".join([lines()[0], *(line + "," for line in lines()[1:])]),
    "loose header": CLEAN.replace("pay,hours", " PAY ,Hours"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "all quoted": TABLE.write_csv(quote_style="always"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "doubled cr": CLEAN.replace("\n", "\r\r\n"),
    **{code: CLEAN.encode(code) for code in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252")},
    **{module.__name__: module.compress(CLEAN.encode()) for module in (gzip, bz2, lzma)},
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "decimal commas": text(";", pay=european),
    "quoted decimal commas": text(pay=lambda v: str(v).replace(".", ",")),
    "swiss": text(";", pay=lambda v: f"CHF {v:,.2f}".replace(",", "'")),
    "french": text(";", pay=lambda v: european(v).replace(".", "\u202f") + "\u00a0€"),
    "dollars": text(pay=lambda v: f"${v:,.2f}"),
    "percent": text(hours=lambda v: f"{v}%"),
    "minus": text(hours=lambda v: str(v).replace("-", "\u2212")),
    "accounts": text(hours=lambda v: f"({-v})" if v < 0 else f" {v} "),
    "bengali digits": text(hours=lambda v: str(v).translate(str.maketrans("0123456789", "০১২৩৪৫৬৭৮৯"))),
    "exponents": text(pay=lambda v: f"{v:+.6E}"),
    **{
        form: text(day=lambda d, form=form: d.strftime(form))
        for form in (
            "%d/%m/%Y",
            "%m/%d/%Y",
            "%d.%m.%Y",
            "%Y/%m/%d",
            "%m.%d.%Y",
            "%d%b%Y",
            "%d-%b-%y",
            "%B %d, %Y",
            "%Y-%m-%dT01:00+01:00",
            "%m/%d/%Y 12:00 AM",
        )
    },
    "levels": CLEAN.replace("Genève", " Gene\u0300ve\u00a0", 2).replace("St Ives", "St  Ives", 1),
    "missing": CLEAN
    + "".join(f"1,{word},Åre,2021-01-01\n" for word in ("NA", "n/a", ".", "None", "#DIV/0!", "-")),
    "inch marks": with_column("part", {3: '5" pipe', 9: '2" pipe'}),
    "line break": with_column("remark", {3: '"one, two,\nthree ""x"""'}),
    "footnotes": CLEAN + "\nFigures are provisional\nSource: payroll, 2024\n",
}


def assert_same(source, table=TABLE, formula=FORMULA):
    fit, wanted = linmod.fit(formula, source), linmod.fit(formula, table)
    assert (fit.names, fit.glance()["nobs"]) == (wanted.names, wanted.glance()["nobs"])
    assert_allclose(fit.coef, wanted.coef, rtol=1e-8)
    return fit


@pytest.fixture
def write(tmp_path):
    def write(content, name="data [1].csv"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.mark.parametrize("variant", SAME)
def test_a_variant_fits_like_the_clean_table(write, variant):
    assert_same(write(SAME[variant]))


LONG = [
    name
    for name in SAME
    if isinstance(SAME[name], str)
    and name not in ("sep line", "titles", "comments", "footnotes", "R row names")
]


@pytest.mark.parametrize("variant", LONG)
def test_a_long_variant_fits_like_the_clean_table(write, variant):
    end = "\r" if variant == "cr" else "\n"
    header, body = SAME[variant].rstrip(" ").split(end, 1)
    assert_same(
        write(header + end + (body if body.endswith(end) else body + end) * 600), pl.concat([TABLE] * 600)
    )


def test_conversions_are_noted(write):
    notes = " ".join(linmod.fit(FORMULA, write(("Title\n" + text(";", pay=european)).encode("cp1252"))).notes)
    assert all(words in notes for words in ("Windows-1252", "1 line above", "pay is written like"))


TOTALS = f"{TABLE['pay'].sum():.2f},{TABLE['hours'].sum()}"
REFUSED = {
    "stray word": (
        CLEAN + "1,tbc,Åre,2021-01-01\n",
        "line 26: 'tbc' in the column 'hours'",
        {"missing": "tbc"},
    ),
    "units": (CLEAN.replace("\n", "\nEUR,h,,\n", 1), "line 2.*row of units", {"skip": 2}),
    "header again": (CLEAN + lines()[0] + "\n", "line 26: the header is repeated", {"skip": 26}),
    "totals": (f"{CLEAN}{TOTALS},Total,2021-01-01\n", "line 26.*totals", {"skip": 26}),
    "unmarked totals": (f"{CLEAN}{TOTALS},Åre,2021-01-01\n", "line 26.*sum of the others", {"skip": 26}),
    "totals on top": (CLEAN.replace("\n", f"\n{TOTALS},All,2021-01-01\n", 1), "line 2.*totals", {"skip": 2}),
    "median": (
        f"{CLEAN}{TABLE['pay'].median():.0f},{TABLE['hours'].median()},Median,2021-01-01\n",
        "line 26.*'Median'",
        {"skip": 26},
    ),
    "rounded totals": (
        f"{CLEAN}{TABLE['pay'].sum():.0f},{TABLE['hours'].sum()},Åre,2021-01-01\n",
        "line 26.*totals",
        {"skip": 26},
    ),
    "cut off": (CLEAN + "31.5,4", "line 26: '31.5,4' has 2 cells", {"skip": 26}),
    "long row": (CLEAN + "31,5,4,Åre,2021-01-01\n", "line 26.*5 cells", {"skip": 26}),
    "open quote": (with_column("remark", {5: '"new'}), "line 6.*never closed", None),
    "two stray quotes": (with_column("remark", {5: '"new', 9: '5"'}), "line 6.*swallows", None),
    "twins": (with_column("hours", {}), "2 columns named 'hours'", None),
    "two currencies": (text(pay=lambda v: f"{'$€'[v > 3000]}{v}"), "mixes the units", None),
    "two marks": (text(";") + "1,5;4;Åre;2021-01-01\n", "line 26: '1,5'.*decimal", {"skip": 26}),
    "no header": ("1,2\n3,4\n", "no header", None),
    "empty": ("", "no rows", None),
    "cut gzip": (gzip.compress(CLEAN.encode())[:-20], "Cannot read", None),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_refusal_names_the_cause_and_its_option_settles_it(write, case):
    content, words, options = REFUSED[case]
    with pytest.raises(LinmodError, match=words):
        linmod.fit(FORMULA, write(content))
    if options:
        assert_same(linmod.read(write(content), **options))


@pytest.mark.parametrize(
    ("content", "option", "values"),
    [
        ("y;x\n1;1.234\n2;2.500\n4;3.100\n", {"decimal": ","}, [1234, 2500, 3100]),
        ('y,x\n1,"1,234"\n2,"2,500"\n4,"3,100"\n', {"decimal": ","}, [1.234, 2.5, 3.1]),
        ("y,x\n1,01/02/1970\n2,01/03/1970\n4,02/01/1970\n", {"date_format": "%m/%d/%Y"}, [1, 2, 31]),
        ("y,x\n1,EU\n2,NA\n4,AS\n", {"missing": ""}, ["EU", "NA", "AS"]),
    ],
)
def test_what_reads_two_ways_is_refused(write, content, option, values):
    with pytest.raises(LinmodError, match=f"column 'x'.*{next(iter(option))}"):
        linmod.fit("y ~ x", write(content))
    assert_same(linmod.read(write(content), **option), {"y": [1, 2, 4], "x": values}, "y ~ x")


@pytest.mark.parametrize("separator", ",;")
def test_what_comes_only_after_a_million_rows(write, separator):
    early = pl.DataFrame({"y": np.arange(10**6) % 7, "x": np.arange(10**6) % 5, "g": "b", "late": None})
    late = pl.DataFrame(
        {"y": [1, 5, 2, 9], "x": [2.6, 1, 7, 3], "g": ["Å", "Å", "b", "b"], "late": [1.5, 2, 4, 3]}
    )
    options = {"separator": separator, "decimal_comma": separator == ";"}
    path = write(
        (early.write_csv(**options) + late.write_csv(include_header=False, **options)).encode("cp1252")
    )
    for formula in ("y ~ x + g", "y ~ late"):
        assert_same(path, pl.concat([early, late], how="vertical_relaxed"), formula)


@pytest.mark.parametrize(
    ("row", "words"),
    [("1,q,a", "'q' in the column"), ("1,2", "2 cells"), ("1,2,a,b", "4 cells"), ('1,2,"a', "quote")],
)
def test_a_fault_deep_in_a_long_file_is_found_by_line(write, row, words):
    rows = "1,2,a\n3,5,b\n2,2,\n" * 100_000
    with pytest.raises(LinmodError, match=f"line 300002: .*{words}"):
        linmod.fit("y ~ x", write(f"y,x,unused\n{rows}{row}\n{rows}"))


def test_other_formats(tmp_path):
    frame = TABLE.to_pandas()
    writers = {
        "a.parquet": TABLE.write_parquet,
        "a.arrow": TABLE.write_ipc,
        "a.arrows": TABLE.write_ipc_stream,
    }
    writers |= {
        "a.jsonl": TABLE.write_ndjson,
        "b.parquet": frame.to_parquet,
        "a.xlsx": frame.to_excel,
        "a.ods": frame.to_excel,
    }
    for name, writer in writers.items():
        writer(str(tmp_path / name))
        fit = assert_same(tmp_path / name)
        assert_allclose(fit.predict(tmp_path / name)["prediction"], fit.fitted)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("inner.csv", CLEAN)
    assert_same(tmp_path / "a.zip")


@pytest.mark.parametrize("form", ["dta", "sav"])
def test_value_labels_become_levels(tmp_path, form):
    order = ["St Ives", "Åre", "None", "Genève"]
    table = TABLE.with_columns(pl.col("town").cast(pl.Enum(order)))
    frame = table.with_columns(pl.col("town").to_physical().cast(pl.Int32)).to_pandas(date_as_object=True)
    getattr(pyreadstat, f"write_{form}")(
        frame, tmp_path / f"a.{form}", variable_value_labels={"town": dict(enumerate(order))}
    )
    assert_same(tmp_path / f"a.{form}", table)


def test_a_table_anywhere_in_a_workbook(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "book.xlsx"
    book.active.append(["Read me first"])
    sheet = book.create_sheet("2023")
    for row in (["Payroll"], [], [None, *TABLE.columns], *([None, *row] for row in TABLE.iter_rows())):
        sheet.append(row)
    sheet["B4"] = european(TABLE["pay"][0])
    book.save(path)
    assert_same(path)
    book.copy_worksheet(sheet)["C9"] = "tbc"
    book.save(path)
    with pytest.raises(LinmodError, match="sheet="):
        linmod.fit(FORMULA, path)
    assert_same(linmod.read(path, sheet="2023"))
    with pytest.raises(LinmodError, match="row 9: 'tbc'"):
        linmod.fit(FORMULA, linmod.read(path, sheet=3))


def test_folders_globs_and_standard_input(write, tmp_path, monkeypatch):
    write(TABLE[:10].write_csv(), "parts/part2.csv")
    write(
        TABLE[10:].select(TABLE.columns[::-1]).rename({"pay": "Pay"}).write_csv(separator=";"),
        "parts/part10.csv",
    )
    write("About these files", "parts/README.txt")
    for source in (tmp_path / "parts", f"{tmp_path}/parts/*.csv"):
        assert_allclose(assert_same(source).resid, linmod.fit(FORMULA, TABLE).resid)
    TABLE.write_parquet(tmp_path / "hive", partition_by="town")
    assert_same(tmp_path / "hive")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    assert np.isfinite(assert_same("-").with_vcov("HC3").se["hours"])


def test_predict_reads_columns_as_the_model_knew_them(write):
    fit = linmod.fit(
        "y ~ x + code", {"y": [1, 2, 4, 7, 3], "x": [1, 2, 3, 4, 2], "code": ["01", "a", "01", "a", "b"]}
    )
    assert fit.predict(write("x,code\n2,01\n"))["status"].to_list() == ["ok"]
    with pytest.raises(LinmodError, match="'two'"):
        fit.predict(write("x,code\ntwo,a\n"))


def test_long_identifiers_stay_apart(write, data):
    path = write(data.with_columns(pl.format("9007199254740993000{}", "firm").alias("firm")).write_csv())
    assert_allclose(
        linmod.fit("y ~ x", path, cluster="firm").se, linmod.fit("y ~ x", data, cluster="firm").se
    )


@pytest.mark.parametrize(
    ("name", "values", "words"),
    [
        ("name", [f"n{i}" for i in range(24)], "looks like an ID"),
        ("customer_id", range(24), "looks like an ID"),
        ("size", [str(i % 12) for i in range(23)] + ["big"], "apart from 'big'"),
        ("mass", [f"{i % 14} kg" for i in range(24)], "with a unit"),
    ],
)
def test_the_dot_takes_in_no_id_and_numbers_never_become_dummies(name, values, words):
    with pytest.raises(LinmodError, match=f"'{name}'.*{words}"):
        linmod.fit("pay ~ .", TABLE.with_columns(pl.Series(name, values)))


def test_a_changed_file_is_refused(write):
    fit = linmod.fit(FORMULA, write(CLEAN))
    write(CLEAN + lines()[1])
    with pytest.raises(LinmodError, match="changed"):
        fit.augment()


def test_a_label_is_the_same_in_every_part_of_a_file(write):
    rows = "1,0.5\n2,1.0\n4,2.0\n" * 100_000
    assert linmod.fit("y ~ C(g)", write(f"y,g\n{rows}3,none\n{rows}")).names[1:] == (
        "C(g)[T.1]",
        "C(g)[T.2]",
        "C(g)[T.none]",
    )
    with pytest.raises(LinmodError, match=r"'1\.10'.*text="):
        linmod.fit("y ~ C(g)", write("y,g\n1,1.1\n2,1.10\n3,1.2\n"))


@pytest.mark.filterwarnings("ignore::linmod.LinmodWarning")
def test_predictions_line_up_with_the_rows_of_a_file(write, data):
    for formula, content in (("y ~ x + g", "x,g\n1,a\n,\n3,b\n"), ("y ~ x", 'x\n1\n""\n3\n')):
        assert linmod.fit(formula, data).predict(write(content))["prediction"].is_null().to_list() == [
            False,
            True,
            False,
        ]


def test_merged_cells_are_filled_or_refused(tmp_path):
    frame = TABLE.sort("town").to_pandas().set_index(["town", "day"])
    frame.to_excel(tmp_path / "a.xlsx")
    assert_same(tmp_path / "a.xlsx")
    frame.to_excel(tmp_path / "a.ods", engine="odf")
    with pytest.raises(LinmodError, match="merged"):
        linmod.fit(FORMULA, tmp_path / "a.ods")
