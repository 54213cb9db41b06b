"""Runs the Python blocks of a page of the documentation."""

import contextlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
OPTIONAL_MODULES = {"bertopic", "scanpy", "dask", "distributed"}


def run_page(page, folder):
    """Run the blocks as one program in `folder`, and give its variables."""
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    assert blocks
    variables = {"__name__": page.stem}
    try:
        with contextlib.chdir(folder):
            exec("\n".join(blocks), variables)
    except ModuleNotFoundError as error:
        if error.name not in OPTIONAL_MODULES:
            raise
        pytest.skip(str(error))
    return variables
