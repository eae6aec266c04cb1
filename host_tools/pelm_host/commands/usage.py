"""The list of commands, and the rules of usage that they share: the layout of help, and how errors name flags."""

import difflib
import shlex
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import typer
from typer.core import TyperCommand, TyperGroup

from pelm.errors import Argument
from pelm.redaction import mask_passwords


class CommandEntry(NamedTuple):
    name: str
    module: str
    """Of `pelm_host.commands`. Its `register(app)` adds the command."""
    summary: str


# `pelm --help` prints this without importing any command.
JOBS: dict[str, tuple[CommandEntry, ...]] = {
    "Start": (
        CommandEntry("demo", "demo", "Show a new class being learned without forgetting."),
        CommandEntry("init", "init", "Make a new, empty store."),
        CommandEntry("info", "manage", "Show what a store knows, and how it is set up."),
        CommandEntry("config", "manage", "Show or change a store's settings."),
    ),
    "Teach": (
        CommandEntry("teach", "teach", "Teach and try things on a page in the browser."),
        CommandEntry("enroll", "enroll", "Teach a new class, or more examples of one."),
        CommandEntry("learn", "enroll", "Teach many classes at once."),
        CommandEntry("region", "regions", "Name the parts of a camera's view."),
        CommandEntry("inbox", "regions", "Teach the frames that a watch was unsure of."),
        CommandEntry("solve", "manage", "Solve now, so that the next prediction need not."),
    ),
    "Recognise": (
        CommandEntry("predict", "predict", "Recognise pictures, a line each."),
        CommandEntry("watch", "watch", "Report each change of scene before a camera."),
        CommandEntry("evaluate", "evaluate", "Score the answers against the labels."),
        CommandEntry("tune", "evaluate", "Choose how readily the answer is unknown."),
    ),
    "Correct a mistake": (
        CommandEntry("history", "history", "List the enrolments, newest first."),
        CommandEntry("review", "history", "List the samples that look wrong."),
        CommandEntry("undo", "corrections", "Reverse the last enrolment."),
        CommandEntry("remove", "corrections", "Remove any enrolments or samples."),
        CommandEntry("relabel", "corrections", "Move enrolments or samples to another class."),
        CommandEntry("rename", "corrections", "Give a class another label, or join two."),
        CommandEntry("forget", "corrections", "Remove a class."),
    ),
    "Keep and share what was learned": (
        CommandEntry("backup", "backup", "Copy a store to one checksummed file."),
        CommandEntry("restore", "backup", "Make a store from a backup, or replace one with it."),
        CommandEntry("check", "backup", "Verify every checksum, and mend or report any damage."),
        CommandEntry("merge", "sync", "Bring in what other stores have learned."),
        CommandEntry("sync", "sync", "Make stores agree, corrections included."),
        CommandEntry("rebuild", "backup", "Make a store again, with another head or backbone."),
        CommandEntry("save-pictures", "history", "Save the kept pictures as class folders."),
    ),
    "Run a device": (
        CommandEntry("budget", "budget", "Work out whether a store fits a board."),
        CommandEntry("size", "size", "Find the smallest head that is accurate enough."),
        CommandEntry("deploy", "deploy", "Put pelm and a store on a Raspberry Pi or a Jetson."),
        CommandEntry("doctor", "deploy", "Check this device, and say how to mend what is wrong."),
        CommandEntry("serve", "serial", "Answer on a serial port or the network."),
        CommandEntry("token", "serial", "Sign a phone in to a device, or manage its tokens."),
        CommandEntry("safe-pins", "watch", "Set a killed watch's pins to their safe level."),
        CommandEntry("ports", "serial", "List serial ports, and what stands in their way."),
        CommandEntry("snapshot", "serial", "Save a camera's picture as the backbone sees it."),
    ),
    "Models and research": (
        CommandEntry("export", "export", "Write a backbone or a learned model as ONNX or TFLite."),
        CommandEntry("embed", "evaluate", "Save the embeddings of labelled pictures."),
        CommandEntry("study", "study", "Run the papers' experiments on any data."),
    ),
}
COMMANDS = {entry.name: entry for entries in JOBS.values() for entry in entries}


_SETTINGS = ("strictness", "keep", "keep_pictures", "picture_room")


class GroupedByJob(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            # typer's own complaints repeat what was typed, which may be a camera's URL.
            if isinstance(message := getattr(error, "message", None), str):
                vars(error)["message"] = mask_passwords(message)
            raise

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        """Suggest the nearest of all the commands, although only one that is named exactly has been loaded."""
        if args[0] not in COMMANDS:
            nearest = "".join(f" Did you mean {name!r}?" for name in difflib.get_close_matches(args[0], COMMANDS, 1))
            ctx.fail(f"No such command {args[0]!r}.{nearest}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, COMMANDS))
        for job, entries in JOBS.items():
            with formatter.section(job):
                formatter.write_dl([(entry.name.ljust(width), entry.summary) for entry in entries])


# Help lists these flags apart, so that a command's own stand out.
_SECTIONS = {
    "Reading files": "encoding label-column columns ignore decimal frames bits levels part pictures min-per-class",
    "On a port or the network": "baud key-file certificate trace",
    "Rarely needed": "threads picture-room log-size ram-reserve flash-reserve ssh-option python runtime wheel "
    "backbone-params backbone-dtype workers scheduler",
    "Research": "readout seed depth activation weights direct-link raw divide-by c thesis ar1-hidden",
}
_SECTION_OF = {f"--{flag}": title for title, flags in _SECTIONS.items() for flag in flags.split()}


class _Command(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {title: [] for title in ("Arguments", "Options", *_SECTIONS)}
        for parameter in self.get_params(ctx):
            usual = "Arguments" if parameter.param_type_name == "argument" else "Options"
            if row := parameter.get_help_record(ctx):
                sections[_SECTION_OF.get(parameter.opts[0], usual)].append(row)
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuse a flag that takes one value and is given twice, where typer would silently keep the last."""
        _, _, typed = self.make_parser(ctx).parse_args(list(args))
        option: Any
        for option, times in Counter(typed).items():
            if times > 1 and not option.multiple and (option.secondary_opts or not option.is_flag):
                raise typer.BadParameter("it is given more than once; give it once.", ctx, option)
        return super().parse_args(ctx, args)


def apply_rules(app: typer.Typer) -> None:
    """Give every command of the app, and of its groups, the shared rules of usage."""
    for command in app.registered_commands:
        command.cls = _Command
    for group in app.registered_groups:
        assert group.typer_instance is not None
        apply_rules(group.typer_instance)


def spelling_for(group: Any, words: Sequence[str]) -> Callable[[Argument], str]:
    """Return a function that writes an argument which an error names as the user of this command would type it."""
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
