"""`info`, `solve` and `config`."""

from collections.abc import Iterator
from typing import Annotated, Any

import typer
from typer import Argument

from pelm import Info
from pelm_host.commands import options
from pelm_host.commands.flag_sets import expanded
from pelm_host.output import plural, show, show_json, show_table, warn
from pelm_host.targets import open_target


@expanded
def info(
    target: options.TargetOrBackup, line: options.Line, threads: options.Threads = None, as_json: options.Json = False
) -> None:
    """Show what a store or a backup knows, and how it is set up."""
    with open_target(target, line, threads=threads) as learner:
        facts = learner.info()
    if as_json:
        show_json(facts)
        return
    show_table(list(_described(facts)))
    kinds = {"": facts.classes, "(background)": facts.background, "(not this)": facts.not_this}
    classes = [(label, f"{count:,}", kind) for kind, counts in kinds.items() for label, count in counts.items()]
    if classes:
        show()
        show_table([("class", "samples", ""), *classes], "<>")


def _described(facts: Info) -> Iterator[tuple[str, str]]:
    from pelm_host.boards import format_size

    yield "task", facts.task
    yield "backbone", facts.backbone or f"none: it takes vectors of {facts.dim:,} values"
    if facts.input_size:
        yield "input", "{} × {}, {}".format(*facts.input_size, facts.fit)
        yield "runtime", facts.runtime or "none: the backbone is not loaded"
    yield "head", f"{facts.dtype}, {facts.width:,} wide with {facts.hidden:,} hidden units, {facts.readout} readout"
    residue = f"; {facts.residue:,} forgotten samples keep a share in M" if facts.residue else ""
    yield "learned", f"{plural(facts.samples, 'sample')} in {plural(len(facts.classes), 'class')}{residue}"
    yield "embeddings", f"{facts.embeddings_kept:,} kept (keep={facts.keep})"
    if facts.keep_pictures:
        yield "pictures", f"{facts.pictures_kept:,} kept, in at most {format_size(facts.picture_room)}"
    elif facts.pictures_kept:
        yield "pictures", f"{facts.pictures_kept:,} kept, and no more will be"
    yield "solution", "up to date" if facts.solved else "not solved yet"
    yield "strictness", f"{facts.strictness:g}"
    yield "flash", f"{facts.flash_bytes / 2**20:.1f} MiB"
    yield "digest", facts.digest


@expanded
def solve(
    target: options.Target, line: options.Line, threads: options.Threads = None, as_json: options.Json = False
) -> None:
    """Solve now, so that the next prediction need not."""
    with open_target(target, line, threads=threads) as learner:
        result = learner.solve()
    if not result.kept:
        warn(["The solution could not be kept, since the store is read-only, full or busy."])
    if as_json:
        show_json(result)
    else:
        show("Solved." if result.solved else "The solution was up to date.")


@expanded
def config(
    target: options.Target,
    line: options.Line,
    changes: Annotated[list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Settings to change.")] = None,
    as_json: options.Json = False,
) -> None:
    """Show or change a store's settings.

    strictness: the score, from 0 to 1, below which the answer is unknown. 0 never says unknown.

    keep: how many embeddings stay after a checkpoint, or `all`.

    keep_pictures: true or false, whether a small copy of each picture is kept from now on.

    picture_room: the most room that those may take, such as 200M.
    """
    typed = dict(map(_setting, changes or []))
    with open_target(target, line) as learner:
        settings = learner.config(**typed)
    if as_json:
        show_json(settings)
    else:
        for key, value in settings.items():
            show(f"{key}={str(value).lower()}")


def _setting(change: str) -> tuple[str, Any]:
    from pelm_host.boards import parse_size

    key, sign, value = change.partition("=")
    # As init's flags spell them, too.
    key = key.strip().replace("-", "_")
    if not sign or not key.isidentifier() or key == "request_id":
        raise typer.BadParameter("write each as KEY=VALUE, such as strictness=0.6.")
    return key, parse_size(value, key) if key == "picture_room" else value


def register(app: typer.Typer) -> None:
    for command in (info, solve, config):
        app.command()(command)
