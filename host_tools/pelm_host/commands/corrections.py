"""`undo`, `remove`, `relabel`, `rename` and `forget`."""

from typing import Annotated

import typer
from typer import Argument, Option

from pelm import Removal
from pelm_host.commands import options
from pelm_host.commands.flag_sets import expanded
from pelm_host.output import confirm, counts, plural, show, show_json, warn, will_ask
from pelm_host.targets import open_target

_NAMES_SHOWN = 3
Ids = Annotated[
    list[str],
    Argument(metavar="ID...", help="Enrolments or samples, from `history` or `review`. A unique beginning will do."),
]


@expanded
def undo(
    target: options.Target,
    line: options.Line,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
    as_json: options.Json = False,
) -> None:
    """Take back the last `enroll`, `learn`, `relabel` or `rename` that was made on this store.

    Run it again for the one before. It stops at a change that is for good, such as a `remove` or a `forget`.
    """
    with open_target(target, line) as learner:
        token = None
        if will_ask(yes) and not dry_run:
            token = _confirm(planned := learner.undo(dry_run=True), f"Undo the last {planned.action} on {target}?")
        _report(learner.undo(dry_run=dry_run, token=token), dry_run, as_json)


def _confirm(planned: Removal, question: str) -> str | None:
    """Ask, and return the token that keeps the change to just what was shown."""
    outcome = f"removes {counts(planned.removed)}" if planned.removed else f"puts back {counts(planned.moved or {})}"
    confirm(f"{question} That {outcome}{_examples(planned)}.", yes=False)
    return planned.token


def _examples(removal: Removal) -> str:
    names = [sample.name for sample in removal.samples or () if sample.name][:_NAMES_SHOWN]
    return f", such as {', '.join(map(repr, names))}" if names else ""


@expanded
def remove(
    target: options.Target,
    ids: Ids,
    line: options.Line,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
    as_json: options.Json = False,
) -> None:
    """Remove whole enrolments or single samples, for good."""
    with open_target(target, line) as learner:
        token = None
        if will_ask(yes) and not dry_run:
            token = _confirm(learner.remove(*ids, dry_run=True), f"Remove these from {target} for good?")
        _report(learner.remove(*ids, dry_run=dry_run, token=token), dry_run, as_json)


@expanded
def forget(
    target: options.Target,
    label: Annotated[str, Argument(metavar="LABEL", help="The class to remove.")],
    line: options.Line,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
    as_json: options.Json = False,
) -> None:
    """Remove a class with its embeddings and pictures, for good."""
    with open_target(target, line) as learner:
        token = None
        if will_ask(yes) and not dry_run:
            token = _confirm(learner.forget(label, dry_run=True), f"Forget {label!r} on {target} for good?")
        _report(learner.forget(label, dry_run=dry_run, token=token), dry_run, as_json)


def _report(result: Removal, dry_run: bool, as_json: bool) -> None:
    if result.residue:
        warn(
            [
                f"The embeddings of {plural(result.residue, 'sample')} had been trimmed by `keep`. Their mean leaves "
                "the sums and the class is never answered again, but their scatter about that mean stays in M."
            ]
        )
    if as_json:
        show_json(result)
    elif result.moved:
        show(f"{'Would undo' if dry_run else 'Undid'} the {result.action}, putting back {counts(result.moved)}.")
    else:
        show(f"{'Would remove' if dry_run else 'Removed'} {counts(result.removed)}{_examples(result)}.")


@expanded
def relabel(
    target: options.Target,
    label: Annotated[str, Argument(metavar="LABEL", help="The class that they belong to, which may be new.")],
    ids: Ids,
    line: options.Line,
    as_json: options.Json = False,
) -> None:
    """Move whole enrolments or single samples to another class."""
    with open_target(target, line) as learner:
        result = learner.relabel(label, *ids)
    warn(result.warnings)
    if as_json:
        show_json(result)
    elif result.moved:
        show(f"{label!r} gained {counts(result.moved)}.")
    else:
        show(f"They are in {label!r} already.")


@expanded
def rename(
    target: options.Target,
    old: Annotated[str, Argument(metavar="OLD", help="The class's label.")],
    new: Annotated[str, Argument(metavar="NEW", help="The label that it is to have.")],
    line: options.Line,
    join: Annotated[bool, Option("--join", help="If NEW is a class already, make the two one.")] = False,
    as_json: options.Json = False,
) -> None:
    """Give a class another label, or join two."""
    with open_target(target, line) as learner:
        warnings = learner.rename(old, new, join=join)
    warn(warnings)
    if as_json:
        show_json({"old": old, "new": new, "warnings": warnings})
    else:
        show(f"The samples of {old!r} are now in {new!r}." if join else f"Renamed {old!r} to {new!r}.")


def register(app: typer.Typer) -> None:
    for command in (undo, remove, relabel, rename, forget):
        app.command()(command)
