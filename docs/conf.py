"""Sphinx's settings. Build the site with `sphinx-build -W docs build/site`."""

import importlib
import inspect
import re
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from docutils import nodes
from pygments.lexers.data import YamlLexer
from pygments.token import Error, String
from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.util import logging
from sphinx.util.docutils import SphinxDirective

import jaxrobust

project = "jaxrobust"
release = jaxrobust.__version__
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "sphinx_copybutton",
]

myst_heading_anchors = 3  # As on GitHub, so that one link works in both places.
smartquotes_action = "D"  # Dashes only, since quotes in docstrings mark Python strings.
autodoc_typehints = "none"
autodoc_member_order = "bysource"
autosummary_generate = False
napoleon_use_param = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = "jaxrobust"
html_show_copyright = False
html_copy_source = False
html_static_path = ["_static"]
html_css_files = ["manual.css"]

# The modules whose names the manual tells users to import. A name is listed under the first that has it.
_PUBLIC = [
    "jaxrobust",
    "jaxrobust.agents",
    "jaxrobust.results",
    "jaxrobust.scenarios",
    "jaxrobust.envs.olfactory",
]


def public_names() -> dict[str, Any]:
    found: dict[str, Any] = {}
    for module in map(importlib.import_module, _PUBLIC):
        for name in getattr(module, "__all__", dir(module)):
            value = getattr(module, name)
            is_hidden = name.startswith("_") or isinstance(value, ModuleType)
            if not is_hidden and value not in found.values():
                found[f"{module.__name__}.{name}"] = value
    return found


class Public(SphinxDirective):
    """A summary table and the docstrings of the public names that the given packages define."""

    required_arguments, final_argument_whitespace = 1, True

    def run(self) -> list[nodes.Node]:
        packages = tuple(f"jaxrobust.{name}" for name in self.arguments[0].split())
        public = public_names()
        names = {
            name: value
            for name, value in public.items()
            # The reference agents come from several packages, and belong together.
            if (name if name.startswith("jaxrobust.agents.") else value.__module__).startswith(packages)
        }
        lines = [".. autosummary::", "   :nosignatures:", "", *(f"   ~{name}" for name in names), ""]
        for name, value in names.items():
            if inspect.isclass(value) and {jaxrobust.Disturbance, jaxrobust.Measure} & {*value.__mro__[1:]}:
                lines += [f".. autoclass:: {name}", ""]  # Only jaxrobust calls its methods.
            elif inspect.isclass(value):
                bases = ["   :show-inheritance:"] if value.__base__ in public.values() else []
                lines += [f".. autoclass:: {name}", "   :members:", *bases, ""]
            else:
                lines += [f".. autofunction:: {name}", ""]
        return self.parse_text_to_nodes("\n".join(lines))


def check_complete(app: Sphinx, env: BuildEnvironment) -> None:
    for name in public_names().keys() - env.domains.python_domain.objects.keys():
        logging.getLogger(__name__).warning("No section of api.md lists %s.", name)


def as_rst(app: Sphinx, what: str, name: str, value: Any, options: Any, lines: list[str]) -> None:
    """Docstrings are plain text with `code` in backticks. An asterisk in them is only an asterisk."""

    def escaped(match: re.Match[str]) -> str:
        before, code, after = match.groups()
        # Markup that touches a word needs an escaped space, which is not shown.
        return r"\*" if code is None else r"\ ".join(filter(None, [before, f"``{code}``", after]))

    lines[:] = [re.sub(r"([^\s`(]?)`+([^`]+)`+(\w?)|\*", escaped, line) for line in lines]


def skips_member(app: Sphinx, what: str, name: str, value: Any, skip: bool, options: Any) -> bool:
    """A result's tables and methods are listed even without a docstring."""
    function = getattr(value, "fget", None) or getattr(value, "func", value)
    is_of_a_result = inspect.isfunction(function) and function.__module__.startswith("jaxrobust.results")
    return skip and (name.startswith("_") or not is_of_a_result)


class ScenarioLexer(YamlLexer):
    """A scenario's `${uniform: 0, 1}` needs no quotes, though strict YAML would ask for them."""

    def get_tokens_unprocessed(self, text: str | None = None, context: Any = None) -> Iterator[Any]:
        for index, kind, part in super().get_tokens_unprocessed(text, context):
            yield index, String if kind is Error else kind, part


def setup(app: Sphinx) -> None:
    app.add_lexer("yaml", ScenarioLexer)
    app.connect("autodoc-process-docstring", as_rst, priority=400)  # Before Napoleon adds its own markup.
    app.connect("autodoc-skip-member", skips_member)
    app.add_directive("public", Public)
    app.connect("env-check-consistency", check_complete)
