"""Sphinx's settings for `make docs`. The source folder is the repository, so links work as they do there."""

import re
import sys
from pathlib import Path
from typing import Any, Union

from sphinx.application import Sphinx
from sphinx.ext.autodoc._dynamic._mock import _MockObject

PYTHON = Path(__file__).resolve().parents[2] / "python"

project = html_title = "lego-interp"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

root_doc = "docs/index"
include_patterns = ["*.md", "docs/**.md"]
exclude_patterns = [".*", "target", "node_modules", "runs"]
myst_heading_anchors = 6
# A link is a path, as on a code host, and never a name that Sphinx looks up.
myst_ref_domains = ["std"]
smartquotes = False
# Pygments has no lexer for some of our blocks, such as CSV.
suppress_warnings = ["misc.highlighting_failure"]

# The package is imported without PyTorch and without its native module.
sys.path.insert(0, str(PYTHON))
autodoc_mock_imports = ["torch", "transformers", "tqdm", "lego_interp._native", "lego_interp._torch"]
# Sphinx's mocks lack `|`, which annotations such as `torch.Tensor | None` need.
_MockObject.__or__ = lambda mock, other: Union[mock, other]  # noqa: UP007
_MockObject.__ror__ = lambda mock, other: Union[other, mock]  # noqa: UP007
autodoc_default_options = {"members": True, "show-inheritance": True, "member-order": "bysource"}
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"
autodoc_preserve_defaults = True
autodoc_inherit_docstrings = False
default_role = "literal"
napoleon_use_ivar = True
add_module_names = False
toc_object_entries_show_parents = "hide"
maximum_signature_line_length = 80

html_theme = "furo"
html_static_path = ["static"]
html_css_files = ["manual.css"]
html_extra_path = ["index.html"]
html_copy_source = html_show_copyright = html_use_index = html_domain_indices = False


def python_reference() -> str:
    """An entry for each name in the package's `__all__`, and for the callback that it imports lazily."""
    names = re.findall(r'^    "(\w+)",$', (PYTHON / "lego_interp/__init__.py").read_text(), re.MULTILINE)
    sections: dict[str, list[str]] = {"Functions": [], "Classes": [], "Errors and warnings": []}
    for name in sorted([*names, "AttentionCallback"]):
        if name.islower():
            sections["Functions"].append(f".. autofunction:: lego_interp.{name}")
        elif name.endswith(("Error", "Warning")):
            sections["Errors and warnings"].append(f".. autoexception:: lego_interp.{name}")
        else:
            # A model's weights come from a base class that is not exported.
            inherited = "\n   :inherited-members:" if name == "Model" else ""
            sections["Classes"].append(f".. autoclass:: lego_interp.{name}{inherited}")
    return "".join(
        f"\n## {title}\n\n```{{eval-rst}}\n" + "\n\n".join(entries) + "\n```\n"
        for title, entries in sections.items()
    )


def navigation(index: str) -> str:
    """A sidebar group for each section of the index, with the page that each list item begins with."""
    groups = []
    for section in index.split("\n## ")[1:]:
        pages = re.findall(r"^- \[(.+?)\]\((\S+?)\.md\)", section, re.MULTILINE)
        entries = "".join(f"{title} <{path}>\n" for title, path in pages)
        groups.append(f"\n```{{toctree}}\n:hidden:\n:caption: {section.splitlines()[0]}\n\n{entries}```\n")
    return "".join(groups)


def add_directives(_: Sphinx, page: str, source: list[str]) -> None:
    """They are added here so that the pages stay plain Markdown."""
    if page == root_doc:
        source[0] += navigation(source[0])
    elif page == "docs/reference/python-api":
        source[0] += python_reference()


def open_figures(_: Sphinx, page: str, template: str, context: dict[str, Any], doctree: object) -> None:
    """A click on a figure, or on a link to one, opens it at full size. Sphinx would download a linked one."""
    body = re.sub(r' download=""(?= href="[^"]+\.svg")', "", context.get("body", ""))
    context["body"] = re.sub(r'<img [^>]*src="([^"]+)"[^>]*>', r'<a href="\1">\g<0></a>', body)


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_directives)
    app.connect("html-page-context", open_figures)
