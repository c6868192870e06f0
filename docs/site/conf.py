"""The manual as a site: the README, docs/, the docstrings and the public headers."""

import re
import subprocess
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]

project = html_title = "Syclone"
html_theme = "furo"
html_show_copyright = False
extensions = ["myst_parser", "sphinx.ext.autodoc", "breathe", "sphinxcontrib.mermaid"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**"]
exclude_patterns = [".*", "build"]

myst_heading_anchors = 3
myst_fence_as_directive = ["mermaid"]
suppress_warnings = ["myst.xref_missing"]  # Links to folders of the source. A test checks them.
default_role = "code"  # Docstrings use backticks as Markdown does.
autodoc_default_options = {"members": True}
autodoc_member_order = "bysource"
maximum_signature_line_length = 88
toc_object_entries_show_parents = "hide"

breathe_default_project = "syclone"
breathe_projects = {"syclone": str(ROOT / "build/doxygen/xml")}
breathe_domain_by_extension = {"h": "c"}
_DOXYGEN = f"""
INPUT = "{ROOT / "include"}"
STRIP_FROM_INC_PATH = "{ROOT / "include"}"
OUTPUT_DIRECTORY = "{ROOT / "build/doxygen"}"
RECURSIVE = YES
EXTRACT_ALL = YES
TYPEDEF_HIDES_STRUCT = YES
EXCLUDE_SYMBOLS = detail ir runtime
GENERATE_HTML = NO
GENERATE_LATEX = NO
GENERATE_XML = YES
QUIET = YES
"""


def _add_contents(_: Any, name: str, text: list[str]) -> None:
    """The README's table of pages is the site's."""
    if name == root_doc:
        pages = re.findall(r"\]\((\S+)\.md\)", text[0].partition("## Manual")[2])
        text[0] += "\n".join(["\n```{toctree}\n:hidden:", *pages, "```"])
        text[0] += "\n```{toctree}\n:hidden:\n:caption: Reference\n:glob:\ndocs/site/*\n```"


def setup(app: Any) -> None:
    subprocess.run(["doxygen", "-"], input=_DOXYGEN, text=True, check=True)
    app.connect("source-read", _add_contents)
