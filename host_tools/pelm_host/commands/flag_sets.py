"""Sets of flags that several commands share, each written once as a dataclass whose fields are typer's options."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection
from inspect import Parameter
from typing import Any

import typer

_GIVEN = "given"
"""A set's field of this name is no flag. It gets the names of the fields that the user typed."""


def given(context: typer.Context, name: str) -> bool:
    """Whether the user typed this flag."""
    return getattr(context.get_parameter_source(name), "name", None) == "COMMANDLINE"


def expanded(command: Callable[..., None], without: Collection[str] = ()) -> Callable[..., None]:
    """Replace each of the command's parameters that is a set of flags by those flags, leaving out `without`."""
    parameters = list(inspect.signature(command).parameters.values())
    sets: dict[str, Any] = {
        each.name: each.annotation for each in parameters if dataclasses.is_dataclass(each.annotation)
    }
    flags = {name: _flags(flag_set, without) for name, flag_set in sets.items()}
    own = [each for each in parameters if each.name not in sets]
    # typer fills in only one context, so a command's own is shared.
    own_context = next((each.name for each in own if each.annotation is typer.Context), None)
    added = [] if own_context else [Parameter("context", Parameter.KEYWORD_ONLY, annotation=typer.Context)]

    @functools.wraps(command)
    def run(**values: Any) -> None:
        context = values[own_context] if own_context else values.pop("context")
        for name, flag_set in sets.items():
            fields = {flag.name: values.pop(flag.name) for flag in flags[name]}
            if any(field.name == _GIVEN for field in dataclasses.fields(flag_set)):
                fields[_GIVEN] = frozenset(field for field in fields if given(context, field))
            values[name] = flag_set(**fields)
        command(**values)

    shown = [*own, *(flag for name in sets for flag in flags[name]), *added]
    run.__signature__ = inspect.Signature(shown)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in shown}
    return run


def _flags(flag_set: Any, without: Collection[str]) -> list[Parameter]:
    return [
        Parameter(field.name, Parameter.KEYWORD_ONLY, default=field.default, annotation=field.type)
        for field in dataclasses.fields(flag_set)
        if field.name != _GIVEN and field.name not in without
    ]
