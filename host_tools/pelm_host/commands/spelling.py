"""The library's errors name arguments. This writes each as the running command's user would type it."""

import shlex
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import typer
from typer.core import TyperGroup

from pelm.errors import Argument

_SETTINGS = ("strictness", "keep", "scoring", "keep_pictures", "picture_room")


def spelling_for(group: Any, words: Sequence[str]) -> Callable[[Argument], str]:
    """For the command of typer's `group` that a command line of these words runs."""
    command = group
    for word in words:
        if isinstance(command, TyperGroup):
            command = command.commands.get(word, command)
    return partial(_spell, command)


def _spell(command: Any, argument: Argument) -> str:
    if own := _parameter(command, argument):
        return _as_typed(own, argument.value)
    if argument.name in _SETTINGS and command.name == "config":
        return argument.name if argument.value is None else _as_setting(argument)
    if argument.name in _SETTINGS:
        return f"`pelm config TARGET {_as_setting(argument)}`"
    if of_init := _parameter(_init(), argument):
        return f"`pelm init {_as_typed(of_init, argument.value)}`"
    return str(argument)


def _init() -> Any:
    from pelm_host.commands import init

    app = typer.Typer(add_completion=False)
    init.register(app)
    return typer.main.get_command(app)


def _parameter(command: Any, argument: Argument) -> Any:
    flag = "--" + argument.name.replace("_", "-")
    return next((each for each in command.params if each.name == argument.name or flag in each.opts), None)


def _as_typed(parameter: Any, value: object) -> str:
    if parameter.param_type_name == "argument":
        return str(parameter.metavar or parameter.name.upper()).strip("[].")
    flag: str = next(each for each in parameter.opts if each.startswith("--"))
    if parameter.is_flag and value is False:
        return str(parameter.secondary_opts[0]) if parameter.secondary_opts else f"no {flag}"
    return flag if parameter.is_flag or value is None else f"{flag} {shlex.quote(str(value))}"


def _as_setting(argument: Argument) -> str:
    value = "..." if argument.value is None else argument.value
    return f"{argument.name}={str(value).lower() if isinstance(value, bool) else value}"
