"""An editor can see every public name, with its signature and its docstring."""

import ast
import importlib
import inspect
import textwrap
from pathlib import Path

import pytest

import syclone
from syclone import _core

MODULES = [
    "syclone",
    *(
        f"syclone.{name}"
        for name in "backend ops ort ranks science science.eeg science.quantum sparse torch".split()
    ),
]
STUB = ast.parse(Path(syclone.__file__).with_name("_core.pyi").read_text())


def is_public(name):
    return not name.startswith("_")


def definitions_in(tree):
    """By name, for a stub or a class within one."""
    named = (
        (node.target.id if isinstance(node, ast.AnnAssign) else node.name, node)
        for node in tree.body
        if isinstance(node, ast.AnnAssign | ast.ClassDef | ast.FunctionDef)
    )
    return dict(named)


def source_of(thing):
    """The definition that an editor finds, which knows nothing of what happens on import."""
    if getattr(_core, thing.__name__, None) is thing:
        return definitions_in(STUB)[thing.__name__]
    return ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]


def faults_of(name, node):
    if not isinstance(node, ast.ClassDef | ast.FunctionDef):
        yield f"{name} has no definition"
        return
    if not ast.get_docstring(node):
        yield f"{name} has no docstring"
    if isinstance(node, ast.FunctionDef):
        parameters = [x for x in ast.walk(node.args) if isinstance(x, ast.arg)]
        if not node.returns or not all(
            x.annotation or x.arg in ("self", "cls") for x in parameters
        ):
            yield f"{name} lacks annotations"


def members_of(kind):
    """Its methods and properties, with those that it inherits from Syclone's own classes."""
    for base in kind.__mro__:
        if base.__module__.startswith("syclone"):
            for name, node in definitions_in(source_of(base)).items():
                if is_public(name) and isinstance(node, ast.FunctionDef):
                    yield name, node


@pytest.mark.parametrize("module_name", MODULES)
def test_signatures_and_docstrings(module_name):
    module = importlib.import_module(module_name)
    names = getattr(module, "__all__", None) or list(filter(is_public, vars(module)))
    things = {name: x for name in names if callable(x := getattr(module, name))}
    assert things
    faults = []
    for name, thing in things.items():
        assert "<locals>" not in thing.__qualname__, f"{name} is made at run time"
        faults += faults_of(name, source_of(thing))
        if inspect.isclass(thing):
            for member, node in members_of(thing):
                faults += faults_of(f"{name}.{member}", node)
    assert faults == []


def test_the_stub_declares_what_the_extension_has():
    declared = definitions_in(STUB)
    assert set(declared) == set(filter(is_public, vars(_core)))
    for name, node in declared.items():
        if isinstance(node, ast.ClassDef):
            members = set(filter(is_public, definitions_in(node)))
            assert members == set(filter(is_public, vars(getattr(_core, name)))), name
