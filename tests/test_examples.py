"""What the documentation shows does run: the quick start, the pages and the docstrings."""

import doctest
import importlib
import re
import runpy
import sys
from pathlib import Path

import pytest

import sklearn_gpu_manifold

ROOT = Path(__file__).parents[1]
MODULES_WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted((ROOT / "sklearn_gpu_manifold").rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]
PAGES_WITH_CODE = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if "```python" in page.read_text(encoding="utf-8")
]


def test_quickstart(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["quickstart.py"])
    runpy.run_path(str(ROOT / "examples" / "quickstart.py"), run_name="__main__")
    scores = dict(re.findall(r"^(\w+) +on .* ([\d.]+)$", capsys.readouterr().out, re.MULTILINE))
    for name, floor in {"UMAP": 0.98, "TSNE": 0.98, "KMeans": 0.75, "HDBSCAN": 0.75}.items():
        assert float(scores[name]) > floor
    assert (tmp_path / "quickstart.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("page", PAGES_WITH_CODE, ids=lambda page: page.name)
def test_pages(page):
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {"__name__": page.stem})


@pytest.mark.parametrize("name", MODULES_WITH_EXAMPLES)
def test_docstrings(name, monkeypatch):
    for public in vars(sklearn_gpu_manifold).values():  # doctest skips classes from elsewhere
        if isinstance(public, type) and getattr(public.__init__, "__module__", None) == name:
            monkeypatch.setattr(public, "__module__", name)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    results = doctest.testmod(importlib.import_module(name), optionflags=flags)
    assert results.attempted
    assert not results.failed
