"""Every example in the manual runs, and prints what the manual shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```(python|sh)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text("utf-8"))], ids=lambda page: page.name
)
def test_the_examples(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    text, names = page.read_text("utf-8"), {}

    def run(found):
        if found[1] == "sh":
            subprocess.run(["bash", "-ec", found[2]], check=True, capture_output=True)
        else:
            exec(found[2], names)
        printed = capsys.readouterr().out
        return f"```{found[1]}\n{found[2]}```\n" + (f"\n```text\n{printed}```\n" if printed else "")

    fresh = EXAMPLE.sub(run, text)
    if os.environ.get("LINMOD_UPDATE_DOCS"):
        page.write_text(fresh, "utf-8")
    assert fresh == page.read_text("utf-8")
