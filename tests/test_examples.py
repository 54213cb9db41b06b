"""What the documentation shows does run: the quick start, the README and the docstrings."""

import doctest
import importlib
import re
import runpy
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MODULES_WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted((ROOT / "sklearn_gpu_manifold").rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


def test_quickstart(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["quickstart.py"])
    runpy.run_path(str(ROOT / "examples" / "quickstart.py"), run_name="__main__")
    scores = dict(re.findall(r"^(\w+) +on .* ([\d.]+)$", capsys.readouterr().out, re.MULTILINE))
    for name, floor in {"UMAP": 0.98, "TSNE": 0.98, "KMeans": 0.75, "HDBSCAN": 0.75}.items():
        assert float(scores[name]) > floor
    assert (tmp_path / "quickstart.png").read_bytes().startswith(b"\x89PNG")


def test_readme():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    blocks = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})


@pytest.mark.parametrize("name", MODULES_WITH_EXAMPLES)
def test_docstrings(name):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    results = doctest.testmod(importlib.import_module(name), optionflags=flags)
    assert results.attempted
    assert not results.failed
