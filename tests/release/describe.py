"""Print, as JSON, what the sessync in this Python offers to programs and what it demands of them.

Each fact is ``[subject, statement]``. A later version must make every offer, and no new demand
of a subject that the earlier one had.
"""

import ast
import dataclasses
import importlib
import inspect
import json
import re
import typing
from importlib import metadata
from pathlib import Path

import click

import sessync
import sessync.cli.main
import sessync.service.probe

MODULES = ("sessync", "sessync.api", "sessync.sdk")
NAMED_IN_SIGNATURES = {"sessync.api": ("Options", "PathLike")}
offers, demands = [], []


def describe_command(name, command):
    offers.append((name, "is a command"))
    arguments = [param for param in command.params if isinstance(param, click.Argument)]
    context = click.Context(command, **command.context_settings)
    for param in command.get_params(context):
        is_option = isinstance(param, click.Option)
        words = (
            [*param.opts, *param.secondary_opts] if is_option else [f"#{arguments.index(param)}"]
        )
        for word in words:
            offers.extend((name, f"{word} {fact}") for fact in facts_of(param))
        if param.required:
            demands.append((name, words[0]))
    if isinstance(command, click.Group):
        for sub in command.list_commands(context):
            describe_command(f"{name} {sub}", command.get_command(context, sub))


def facts_of(param):
    info = param.to_info_dict()
    yield "is a flag" if info.get("is_flag") else f"takes {param.nargs} value(s)"
    if param.multiple:
        yield "may be repeated"
    if param.envvar:
        yield f"is read from {param.envvar}"
    if isinstance(param.default, str | int | float) and param.default:
        yield f"defaults to {param.default}"
    yield from (f"may be {choice}" for choice in info["type"].get("choices", ()))
    if info["type"].get("case_sensitive") is False:
        yield "may be in any case"


def describe_value(name, value):
    offers.append((name, "exists"))
    if typing.is_typeddict(value):
        offers.extend((name, f"has key {key}") for key in value.__annotations__)
        demands.extend((name, key) for key in value.__required_keys__)
    elif inspect.isclass(value):
        describe_class(name, value)
    elif inspect.isfunction(value):
        describe_signature(name, value)


def describe_class(name, cls):
    offers.extend((name, f"is a {base.__name__}") for base in cls.__mro__)
    if issubclass(cls, Exception):
        offers.append((name, f"has exit_code {cls.exit_code}"))
        return
    describe_signature(name, cls)
    if dataclasses.is_dataclass(cls):
        offers.extend((name, f"has field {field.name}") for field in dataclasses.fields(cls))
        offers.append((name, f"is hashable: {cls.__hash__ is not None}"))
    for method, function in inspect.getmembers(cls, inspect.isfunction):
        if not method.startswith("_") or method in ("__aenter__", "__aexit__"):
            describe_value(f"{name}.{method}", function)


def describe_signature(name, function):
    offers.append((name, f"is async: {inspect.iscoroutinefunction(function)}"))
    for position, param in enumerate(inspect.signature(function).parameters.values()):
        if param.kind is param.VAR_KEYWORD:
            for options in typing.get_args(param.annotation):
                offers.extend((name, f"takes {key}=") for key in options.__annotations__)
        elif param.kind is not param.VAR_POSITIONAL:
            if param.kind is not param.KEYWORD_ONLY:
                offers.append((name, f"takes {param.name} at position {position}"))
            if param.kind is not param.POSITIONAL_ONLY:
                offers.append((name, f"takes {param.name}="))
            if param.default is param.empty:
                demands.append((name, param.name))
            else:
                offers.append((name, f"{param.name} defaults to {param.default!r}"))


def describe_variables():
    """Those that the source spells out. Strings in capitals with an underscore are nothing else."""
    for path in Path(sessync.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            text = node.value if isinstance(node, ast.Constant) else None
            if isinstance(text, str) and re.fullmatch(r"[A-Z]+(_[A-Z0-9]+)+", text):
                offers.append(("variable", text))


def describe_package():
    package = metadata.distribution("sessync")
    offers.extend(("script", f"{entry.name} = {entry.value}") for entry in package.entry_points)
    offers.extend(("extra", extra) for extra in package.metadata.get_all("Provides-Extra"))


describe_package()
describe_variables()
describe_command("sessync", sessync.cli.main.cli)
describe_command("python -m sessync.service.probe", sessync.service.probe.command)
describe_value("sessync.cli.main.main", sessync.cli.main.main)
describe_value("sessync.__version__", sessync.__version__)
for module_name in MODULES:
    module = importlib.import_module(module_name)
    offers.extend((module_name, f"exports {public}") for public in module.__all__)
    for public in (*module.__all__, *NAMED_IN_SIGNATURES.get(module_name, ())):
        describe_value(f"{module_name}.{public}", getattr(module, public))
print(json.dumps({"offers": offers, "demands": demands}))
