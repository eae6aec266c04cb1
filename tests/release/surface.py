"""What a program can see of whichever pelm is imported: names, arguments, fields, commands and flags."""

import dataclasses
import importlib
import inspect
import typing
from enum import Enum

import typer

from pelm_host.cli import build_app

# Every package that had an `__all__` in the first release.
PACKAGES = (
    "pelm",
    "pelm.cameras",
    "pelm_bridge",
    "pelm_export",
    "pelm_host.boards",
    "pelm_host.budget",
    "pelm_host.classifiers",
    "pelm_host.doctor",
    "pelm_host.gradient_elm",
)


def parameters(function):
    """Each parameter as its name, its kind, and the repr of its default if it has one."""
    return [
        [each.name, each.kind.name, *([] if each.default is each.empty else [repr(each.default)])]
        for each in inspect.signature(function).parameters.values()
    ]


def _is_ours(cls):
    return cls.__module__.startswith("pelm")


def _class(path, cls):
    facts = {"bases": [base.__name__ for base in cls.__mro__[1:] if issubclass(base, Exception)]}
    if dataclasses.is_dataclass(cls):
        facts["fields"] = [field.name for field in dataclasses.fields(cls)]
    # A Learner comes from `create`, `open` or `restore`: its constructor takes what is not public.
    if not issubclass(cls, Exception) and path != "pelm.Learner":
        facts["parameters"] = parameters(cls)
    yield path, facts
    members = {name for base in filter(_is_ours, cls.__mro__) for name in vars(base)}
    for name in sorted(members - set(facts.get("fields", ()))):
        member = getattr(cls, name)
        if not name.startswith("_") or name in ("__enter__", "__exit__"):
            yield f"{path}.{name}", {"parameters": parameters(member)} if inspect.isroutine(member) else {}


def public_names():
    names = {}
    for package in map(importlib.import_module, PACKAGES):
        for name in package.__all__:
            path, thing = f"{package.__name__}.{name}", getattr(package, name)
            if inspect.isclass(thing):
                names.update(_class(path, thing))
            else:
                names[path] = {"parameters": parameters(thing)} if callable(thing) else {"value": repr(thing)}
    return names


def _choices(annotation):
    if inspect.isclass(annotation) and issubclass(annotation, Enum):
        return [choice.value for choice in annotation]
    return [choice for inner in typing.get_args(annotation) for choice in _choices(inner)]


def _flag(command, parameter):
    default = parameter.default.value if isinstance(parameter.default, Enum) else parameter.default
    facts = {
        "required": parameter.required,
        "default": default,
        "switch": getattr(parameter, "is_flag", False),
        "repeats": parameter.multiple or parameter.nargs == -1,
        "choices": _choices(inspect.signature(command.callback).parameters[parameter.name].annotation),
    }
    return {key: value for key, value in facts.items() if value not in (None, []) and value is not False}


def command_lines():
    """Each flag as `COMMAND --flag`, and each positional argument as `COMMAND #N`."""
    lines = {}

    def walk(path, command):
        positional = [each for each in command.params if each.param_type_name == "argument"]
        for each in command.params:
            spellings = [f"#{positional.index(each) + 1}"] if each in positional else each.opts + each.secondary_opts
            lines.update({f"{path} {spelling}": _flag(command, each) for spelling in spellings})
        if hasattr(command, "list_commands"):
            context = typer.Context(command)
            for name in command.list_commands(context):
                walk(f"{path} {name}", command.get_command(context, name))

    walk("pelm", typer.main.get_command(build_app()))
    return lines
