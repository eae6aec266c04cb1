"""`undo`, `remove`, `relabel`, `rename` and `forget`."""

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from pelm import Removal, StoreError
from pelm_host.commands import options
from pelm_host.commands.flag_sets import expanded
from pelm_host.output import confirm, counts, plural, show, show_json, warn, will_ask
from pelm_host.targets import open_target

if TYPE_CHECKING:
    from pelm import Target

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
    """Reverse the last `enroll` or `learn` that was made on this store.

    Run it again for the one before. For any other enrolment, use `history` and `remove`.
    """
    with open_target(target, line) as learner:
        if will_ask(yes) and not dry_run:
            _confirm_undo(learner)
        _report_removal(learner.undo(dry_run=dry_run), dry_run, as_json)


def _confirm_undo(learner: "Target") -> None:
    planned = learner.undo(dry_run=True)
    revision = learner.summary().revision
    confirm(f"Undo the last enrolment on {learner.name}? That removes {counts(planned.removed)}.", yes=False)
    # A button or a page may have taught it since, and then the last enrolment is another.
    if learner.summary().revision != revision:
        raise StoreError(f"{learner.name} changed while the question stood, so nothing was undone; run it again.")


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
        if will_ask(yes) and not dry_run:
            planned = learner.remove(*ids, dry_run=True)
            confirm(f"Remove these from {target} for good? They are {counts(planned.removed)}.", yes)
        _report_removal(learner.remove(*ids, dry_run=dry_run), dry_run, as_json)


@expanded
def forget(
    target: options.Target,
    label: Annotated[str, Argument(metavar="LABEL", help="The class to remove.")],
    line: options.Line,
    yes: options.Yes = False,
    as_json: options.Json = False,
) -> None:
    """Remove a class with its embeddings and pictures, for good."""
    with open_target(target, line) as learner:
        if will_ask(yes):
            confirm(f"Forget {label!r}{_size_of_class(learner, label)} on {target}? This cannot be undone.", yes)
        _report_removal(learner.forget(label), False, as_json)


def _size_of_class(learner: "Target", label: str) -> str:
    from pelm.inputs.labels import clean_label

    summary = learner.summary()
    count = {**summary.classes, **summary.background, **summary.not_this}.get(clean_label(label))
    return "" if count is None else f" and its {plural(count, 'sample')}"


def _report_removal(result: Removal, dry_run: bool, as_json: bool) -> None:
    if result.residue:
        warn(
            [
                f"The embeddings of {plural(result.residue, 'sample')} are no longer kept, so their share of the "
                "sums cannot be removed; the class will never be predicted again."
            ]
        )
    if as_json:
        show_json(result)
    else:
        show(f"{'Would remove' if dry_run else 'Removed'} {counts(result.removed)}.")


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
        show(f"The samples of {old!r} now stand under {new!r}." if join else f"Renamed {old!r} to {new!r}.")


def register(app: typer.Typer) -> None:
    for command in (undo, remove, relabel, rename, forget):
        app.command()(command)
