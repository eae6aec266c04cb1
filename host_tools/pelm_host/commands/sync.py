"""`merge` and `sync`."""

from contextlib import ExitStack
from typing import Annotated

import typer
from typer import Argument, Option

from pelm import InputError, SyncReport
from pelm_host.commands import options
from pelm_host.commands.enroll import report_enrolment
from pelm_host.commands.flag_sets import expanded
from pelm_host.output import (
    confirm,
    counts,
    on_terminal,
    plural,
    progress_bar,
    say,
    show,
    show_json,
    show_table,
    warn,
    will_ask,
)
from pelm_host.targets import open_targets

_SHOWN_DIGITS = 12


@expanded
def merge(
    target: options.Target,
    others: Annotated[
        list[str], Argument(metavar="OTHER...", help="Stores, backups or serial ports, which are only read.")
    ],
    line: options.Line,
    revive: Annotated[bool, Option("--revive", help="Also bring back what was removed or forgotten here.")] = False,
    dry_run: options.DryRun = False,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Bring in what other stores have learned.

    Samples that both hold count once. Nothing here is removed or relabelled, and what was removed here stays out.
    """
    with open_targets([target, *others], line, threads) as (learner, *sources), progress_bar("Merging"):
        result = learner.merge(*sources, revive=revive, dry_run=dry_run)
        marks = f" and {plural(sum(result.classes.values()), 'new mark')}" if learner.intake().marks else ""
    headline = f"{'Would merge' if dry_run else 'Merged'} {plural(result.added, 'new sample')}{marks}"
    report_enrolment(result, headline, as_json)


@expanded
def sync(
    targets: Annotated[list[str], Argument(metavar="TARGET TARGET...", help="Two or more stores or serial ports.")],
    line: options.Line,
    regions: Annotated[
        bool, Option("--regions", help="Share the regions' boxes too, for cameras with one view.")
    ] = False,
    dry_run: options.DryRun = False,
    yes: Annotated[
        bool, Option("--yes", "-y", help="Do not ask, even before removing samples that their forgetter never saw.")
    ] = False,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Make stores agree, on their samples and on every correction.

    Only the difference travels, and settings stay as they are. If it is interrupted, run it again. The exit status
    is 1 if something could not be made to agree.
    """
    if len(targets) < 2:
        raise typer.BadParameter("give two or more.", param_hint="TARGET")
    with open_targets(targets, line, threads) as (first, *others), ExitStack() as bar:
        draw = bar.enter_context(progress_bar("Comparing"))

        def agree(plan: SyncReport) -> bool:
            nonlocal draw
            # A bar would draw over the question.
            bar.close()
            _agree_to(plan, yes)
            draw = bar.enter_context(progress_bar("Syncing"))
            return True

        report = first.sync(
            *others,
            regions=regions,
            dry_run=dry_run,
            confirm=None if dry_run else agree,
            progress=lambda *counted: draw(*counted),
        )
    if dry_run:
        _say_removals(report)
    _report_sync(report, dry_run, as_json)
    if report.problems:
        raise typer.Exit(1)


def _say_removals(plan: SyncReport) -> None:
    for each in plan.targets:
        if each.removed:
            say(f"To be removed from {each.target}: {counts(each.removing)}.")
    if plan.unseen:
        say(f"Whoever removed them never saw {counts(plan.unseen)} under that label.")


def _agree_to(plan: SyncReport, yes: bool) -> None:
    """It returns only if the sync may go on."""
    _say_removals(plan)
    if will_ask(yes):
        warn(plan.problems)
    if plan.unseen and not yes and not on_terminal():
        raise InputError(
            "Nothing was changed, since samples would go that their forgetter never saw; add --yes to remove them, "
            "or keep them by running `pelm merge --revive` from their store into the forgetter's first."
        )
    if plan.unseen or any(each.removed for each in plan.targets):
        confirm("Go on?", yes)


def _report_sync(report: SyncReport, dry_run: bool, as_json: bool) -> None:
    warn(report.warnings)
    for problem in report.problems:
        say(f"error: {problem}")
    if as_json:
        show_json(report)
        return
    rows = [
        (each.target, f"{each.added:,}", f"{each.removed:,}", f"{each.renamed:,}", (each.digest or "")[:_SHOWN_DIGITS])
        for each in report.targets
    ]
    show_table([("target", "added", "removed", "renamed", "" if dry_run else "digest"), *rows], "<>>>")
    for each in report.targets:
        if each.regions:
            show(f"{each.target}: {plural(each.regions, 'region')} added or changed.")
    if dry_run:
        show("That was a dry run, and nothing was changed.")


def register(app: typer.Typer) -> None:
    for command in (merge, sync):
        app.command()(command)
