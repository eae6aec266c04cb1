"""`info`, `solve`, `config`, `undo`, `forget` and `rename`."""

from typing import Annotated

import typer
from typer import Argument

from pelm import Removal
from pelm_host.commands import options
from pelm_host.output import confirm, plural, show, show_json, show_table, warn
from pelm_host.targets import open_target


def info(
    target: options.Target,
    threads: options.Threads = None,
    baud: options.Baud = options.DEFAULT_BAUD,
    trace: options.Trace = False,
    as_json: options.Json = False,
) -> None:
    """Show what a store knows, and how it is set up."""
    with open_target(target, baud, trace, threads) as learner:
        facts = learner.info()
    if as_json:
        show_json(facts)
        return
    rows = [("backbone", facts.backbone or f"none: it takes vectors of {facts.dim:,} values")]
    if facts.input_size:
        rows += [
            ("input", "{} × {}, {}".format(*facts.input_size, facts.fit)),
            ("runtime", facts.runtime or ""),
        ]
    residue = f"; {facts.residue:,} forgotten samples keep a share in M" if facts.residue else ""
    rows += [
        (
            "head",
            f"{facts.dtype}, {facts.width:,} wide with {facts.hidden:,} hidden units, {facts.readout} readout",
        ),
        ("learned", f"{plural(facts.samples, 'sample')} in {plural(len(facts.classes), 'class')}{residue}"),
        ("embeddings", f"{facts.embeddings_kept:,} kept (keep={facts.keep})"),
        ("solution", "up to date" if facts.solved else "not solved yet"),
        ("strictness", f"{facts.strictness:g}"),
        ("flash", f"{facts.flash_bytes / 2**20:.1f} MiB"),
        ("digest", facts.digest),
    ]
    show_table(rows)
    classes = [(label, f"{count:,}", "") for label, count in facts.classes.items()]
    classes += [(label, f"{count:,}", "(background)") for label, count in facts.background.items()]
    if classes:
        show()
        show_table([("class", "samples", ""), *classes], "<>")


def solve(
    target: options.Target,
    threads: options.Threads = None,
    baud: options.Baud = options.DEFAULT_BAUD,
    trace: options.Trace = False,
    as_json: options.Json = False,
) -> None:
    """Solve now, so that the next prediction need not."""
    with open_target(target, baud, trace, threads) as learner:
        result = learner.solve()
    if not result.kept:
        warn(["The solution could not be kept, since the store is read-only, full or busy."])
    if as_json:
        show_json(result)
    else:
        show("Solved." if result.solved else "The solution was up to date.")


def config(
    target: options.Target,
    changes: Annotated[list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Settings to change.")] = None,
    baud: options.Baud = options.DEFAULT_BAUD,
    trace: options.Trace = False,
    as_json: options.Json = False,
) -> None:
    """Show or change a store's settings.

    strictness: the score, from 0 to 1, below which the answer is unknown. 0 never says unknown.

    keep: how many embeddings stay after a checkpoint, or `all`.
    """
    pairs = [change.partition("=") for change in changes or []]
    if not all(key.strip().isidentifier() and key.strip() != "request_id" and sign for key, sign, _ in pairs):
        raise typer.BadParameter("write each as KEY=VALUE, such as strictness=0.6.")
    with open_target(target, baud, trace) as learner:
        settings = learner.config(**{key.strip(): value for key, _, value in pairs})
    if as_json:
        show_json(settings)
    else:
        for key, value in settings.items():
            show(f"{key}={value}")


def undo(
    target: options.Target,
    yes: options.Yes = False,
    baud: options.Baud = options.DEFAULT_BAUD,
    trace: options.Trace = False,
    as_json: options.Json = False,
) -> None:
    """Reverse the last `enroll` or `learn`.

    Run it again for the one before. It stops at a merge, forget or restore.
    """
    with open_target(target, baud, trace) as learner:
        confirm(f"Undo the last enrolment on {target}?", yes)
        _report_removal(learner.undo(), as_json)


def forget(
    target: options.Target,
    label: Annotated[str, Argument(metavar="LABEL", help="The class to remove.")],
    yes: options.Yes = False,
    baud: options.Baud = options.DEFAULT_BAUD,
    trace: options.Trace = False,
    as_json: options.Json = False,
) -> None:
    """Remove a class and its embeddings, for good."""
    with open_target(target, baud, trace) as learner:
        confirm(f"Forget {label!r} on {target}? This cannot be undone.", yes)
        _report_removal(learner.forget(label), as_json)


def _report_removal(result: Removal, as_json: bool) -> None:
    if result.residue:
        warn(
            [
                f"The embeddings of {plural(result.residue, 'sample')} were no longer kept, so their share of the "
                "sums cannot be removed; the class will never be predicted again."
            ]
        )
    if as_json:
        show_json(result)
    else:
        which = repr(next(iter(result.removed))) if len(result.removed) == 1 else plural(len(result.removed), "class")
        show(f"Removed {plural(sum(result.removed.values()), 'sample')} of {which}.")


def rename(
    target: options.Target,
    old: Annotated[str, Argument(metavar="OLD")],
    new: Annotated[str, Argument(metavar="NEW")],
    baud: options.Baud = options.DEFAULT_BAUD,
    trace: options.Trace = False,
    as_json: options.Json = False,
) -> None:
    """Give a class another label."""
    with open_target(target, baud, trace) as learner:
        warnings = learner.rename(old, new)
    warn(warnings)
    if as_json:
        show_json({"old": old, "new": new, "warnings": warnings})
    else:
        show(f"Renamed {old!r} to {new!r}.")


def register(app: typer.Typer) -> None:
    for command in (info, solve, config, undo, forget, rename):
        app.command()(command)
