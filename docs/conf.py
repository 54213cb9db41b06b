"""Settings for `sphinx-build docs build/manual`, which needs the extra `manual`."""

import sklearn_gpu_manifold

project = "sklearn-gpu-manifold"
release = sklearn_gpu_manifold.__version__
html_theme = "furo"
html_show_copyright = False
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

myst_heading_anchors = 3  # so that a link to a section works here as it does on GitHub
default_role = "code"  # the docstrings put code in single backticks
autodoc_default_options = {"members": True, "inherited-members": True}
autodoc_typehints = "none"  # the docstrings give the types
napoleon_custom_sections = [("Attributes", "params_style")]  # keeps the trailing underscores
napoleon_use_param = False
napoleon_use_rtype = False


def is_described_elsewhere(app, kind, name, member, skip, options):
    """Leave out what scikit-learn documents, and the properties that a class's docstring lists."""
    home = getattr(member, "__module__", None) or ""
    return skip or home.startswith(("sklearn.", "builtins")) or isinstance(member, property)


def link_outside_pages_as_files(app, page, source):
    """Markdown elsewhere in the repository is no page of the manual."""
    source[0] = source[0].replace("](../", "](path:../")


def setup(app):
    app.connect("autodoc-skip-member", is_described_elsewhere)
    app.connect("source-read", link_outside_pages_as_files)
