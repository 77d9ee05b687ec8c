"""What an adapter may touch. import-linter holds its imports of our package, and these tests hold the rest."""

import ast
import re
from pathlib import Path

import pytest

from openbox_governance import runtimes

ADAPTERS = sorted(path.parent for path in Path(runtimes.__file__).parent.glob("*/adapter.py"))
# Members of scopes and runs that are not public, though their names have no underscore.
KERNEL = {"kernel", "frame", "masks", "pausing", "delivery", "rows", "claimed", "wants", "observation", "verdict"}
SCOPES = {"scope", "_scope", "call", "_call", "activity", "gated", "outer"}


def is_private(name):
    return bool(re.fullmatch(r"_[A-Za-z]\w*|\w+_internal", name))


def trees(adapter):
    return {path.name: ast.parse(path.read_text()) for path in adapter.glob("*.py")}


def own_names(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield node.name
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self":
            yield node.attr


def used_names(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            yield node.attr
        elif isinstance(node, ast.keyword) and node.arg:
            yield node.arg
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value
        elif isinstance(node, ast.Import) or (isinstance(node, ast.ImportFrom) and not node.level):
            for path in (getattr(node, "module", ""), *(alias.name for alias in node.names)):
                yield from path.split(".")


def test_every_package_beside_the_kit_is_an_adapter():
    packages = {path.parent.name for path in Path(runtimes.__file__).parent.glob("*/__init__.py")}
    assert packages - {adapter.name for adapter in ADAPTERS} == {"kit"}


@pytest.mark.parametrize("adapter", ADAPTERS, ids=lambda path: path.name)
def test_a_runtimes_private_names_are_only_in_compat(adapter):
    files = {name: tree for name, tree in trees(adapter).items() if name != "_compat.py"}
    # asyncio exports the last one, though its name has an underscore.
    own = {name for tree in files.values() for name in own_names(tree)} | {"_meta", "_get_running_loop"}
    found = {(file, name) for file, tree in files.items() for name in used_names(tree) if is_private(name)}
    assert {(file, name) for file, name in found if name not in own} == set()


@pytest.mark.parametrize("adapter", ADAPTERS, ids=lambda path: path.name)
def test_an_adapter_leaves_the_kernels_state_to_the_kit(adapter):
    found = [
        f"{file}: {ast.unparse(node)}"
        for file, tree in trees(adapter).items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and reaches_kernel(ast.unparse(node.value).rpartition(".")[2], node.attr)
    ]
    assert found == []


def reaches_kernel(owner, member):
    if owner.endswith("governance"):
        return is_private(member)
    return owner in {*SCOPES, "run"} and (member in KERNEL or (member == "run" and owner != "run"))
