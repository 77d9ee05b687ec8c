"""Prints, as JSON, what a program can rely on in whichever version is installed. `against_release.py` compares two."""

import importlib
import inspect
import json
import re
import sys
from pathlib import Path
from typing import get_args

import typer.main

import openbox_governance
from openbox_governance.cli.app import app
from openbox_governance.server import api, protocol
from openbox_governance.server.console import routes as console

PACKAGE = Path(openbox_governance.__file__).parent
SIMPLE = (str, int, float, Path, type(None))


def signatures(names):
    for path in names:
        module, name = re.fullmatch(r"([a-z_0-9.]+?)\.([A-Z].*|\w+)", path).groups()
        try:
            value = importlib.import_module(module)
            for part in name.split("."):
                value = getattr(value, part)
            found = inspect.signature(value).parameters.values()
        except (AttributeError, ImportError, TypeError, ValueError):  # a field, a constant, or an extra that is absent
            continue
        for place, each in enumerate(found):
            if each.kind != each.KEYWORD_ONLY and not each.name.startswith("_"):
                yield f"{path} takes {each.name} at {place}"
            if each.default is not each.empty:
                default = each.default if isinstance(each.default, SIMPLE) else "a value"
                yield f"{path} defaults {each.name} to {default}"
            elif each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL):
                yield f"required: {path} needs {each.name}"
        yield f"{path} is {'async' if inspect.iscoroutinefunction(value) else 'sync'}"
        if inspect.isclass(value) and issubclass(value, BaseException):
            yield from (f"{path} is a {base.__name__}" for base in value.__mro__)


def commands(command, path):
    for place, option in enumerate(command.params):
        is_flag = option.opts[0].startswith("-")
        for name in (*option.opts, *option.secondary_opts) if is_flag else [f"argument {place}"]:
            yield f"{path} {name}"
            words = (each for each in get_args(option.type_descriptor.annotation) if isinstance(each, str))
            yield from (f"{path} {name} takes {each}" for each in (*words, option.envvar) if each)
            if option.required:
                yield f"required: {path} needs {name}"
            elif isinstance(option.default, SIMPLE):
                yield f"{path} {name} defaults to {option.default}"
    yield f"{path} is sync"
    for name, below in getattr(command, "commands", {}).items():
        yield from commands(below, f"{path} {name}")


def choices(schema, key=""):
    if isinstance(schema, dict):
        yield from (f"policy {key} takes {each}" for each in schema.get("enum", ()))
        for name, below in schema.items():
            yield from choices(below, key if name in ("anyOf", "items") else name)
    elif isinstance(schema, list):
        for below in schema:
            yield from choices(below, key)


def surface(names):
    # Only the kernel makes a RunState.
    yield from signatures(name for name in names if re.fullmatch(r"openbox_governance\.(?!RunState)[\w.]+", name))
    yield from commands(typer.main.get_command(app), "openbox-governance")
    yield from choices(json.loads((PACKAGE / "policy/schema.json").read_text()))
    for route in (*api.ROUTES, *protocol.ROUTES, *console.ROUTES):
        yield from (f"route {method} {route.path}" for method in route.methods)
    for name, field in openbox_governance.GovernanceOptions.model_fields.items():
        yield f"option {field.alias or name} defaults to {field.default}"
    for file in PACKAGE.rglob("*.py"):
        yield from (f"variable {name}" for name in re.findall(r"OPENBOX_[A-Z_]+", file.read_text()))


if __name__ == "__main__":
    print(json.dumps(sorted(set(surface(Path(sys.argv[1]).read_text().splitlines())))))
