"""What the documentation shows does run: the examples, the pages and the docstrings."""

import doctest
import importlib
import re
import runpy
import sys
from types import SimpleNamespace

import pytest
from sklearn.metrics import homogeneity_score

import sklearn_gpu_manifold
from tests.pages import ROOT, run_page

MODULES_WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted((ROOT / "sklearn_gpu_manifold").rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]
PAGES_WITH_CODE = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if "```python" in page.read_text(encoding="utf-8")
    and not (ROOT / f"tests/ecosystem/test_{page.stem}.py").exists()  # which runs the page
]


@pytest.fixture
def run_example(tmp_path, monkeypatch):
    """Runs an example, checks that it saved its picture, and gives its variables."""

    def run(name):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [f"{name}.py"])
        variables = runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
        assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        return SimpleNamespace(**variables)

    return run


def test_every_example_is_tested_and_shown():
    for path in (ROOT / "examples").glob("*.py"):
        assert f"test_{path.stem}" in globals()
        assert f"(images/{path.stem}.png)" in (ROOT / "docs/examples.md").read_text("utf-8")


def test_quickstart(run_example, capsys):
    run_example("quickstart")
    scores = dict(re.findall(r"^(\w+) +on .* ([\d.]+)$", capsys.readouterr().out, re.MULTILINE))
    for name, floor in {"UMAP": 0.98, "TSNE": 0.98, "KMeans": 0.75, "HDBSCAN": 0.75}.items():
        assert float(scores[name]) > floor


def test_grid_search(run_example):
    assert run_example("grid_search").agreement > 0.75


def test_topics(run_example):
    example = run_example("topics")
    found = example.topics >= 0
    modules = [module for module, kept in zip(example.sources.values(), found, strict=True) if kept]
    assert found.mean() > 0.5
    assert homogeneity_score(modules, example.topics[found]) > 0.3  # shuffled topics score 0.03


def test_classification(run_example):
    assert run_example("classification").accuracy > 0.95


def test_soft_clustering(run_example):
    example = run_example("soft_clustering")
    assert example.memberships.shape == (len(example.X), 5)
    assert example.n_strays >= 45


def test_devices(run_example):
    example = run_example("devices")
    usable = [status.name for status in sklearn_gpu_manifold.available_devices() if status.usable]
    assert [model.device_ for model in example.models] == usable
    assert all(model.score(example.X[1500:]) > 0.95 for model in example.models)


@pytest.mark.parametrize("page", PAGES_WITH_CODE, ids=lambda page: page.name)
def test_pages(page, tmp_path):
    run_page(page, tmp_path)


@pytest.mark.parametrize("name", MODULES_WITH_EXAMPLES)
def test_docstrings(name, monkeypatch):
    module = importlib.import_module(name)
    if ".distributed." in name:
        pytest.importorskip("distributed")
    for public in vars(module).values():  # doctest skips classes that name another module
        if isinstance(public, type) and getattr(public.__init__, "__module__", None) == name:
            monkeypatch.setattr(public, "__module__", name)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    results = doctest.testmod(module, optionflags=flags)
    assert results.attempted
    assert not results.failed
