"""`backup`, `restore`, `merge` and `check`."""

import os
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from pelm_host.commands import options
from pelm_host.commands.enroll import report_enrolment
from pelm_host.output import confirm, plural, show, show_json
from pelm_host.targets import open_target

BackupFile = Annotated[Path, Argument(metavar="FILE", help="The backup.")]


def backup(store: options.Store, file: BackupFile, as_json: options.Json = False) -> None:
    """Copy a store to one checksummed file. It may be in use."""
    from pelm import Learner

    with Learner.open(store) as learner:
        learner.backup(file)
    if as_json:
        show_json({"file": str(file), "bytes": file.stat().st_size})
    else:
        show(f"Saved {store} to {file} ({file.stat().st_size / 2**20:.1f} MiB).")


def restore(store: options.Store, file: BackupFile, yes: options.Yes = False, as_json: options.Json = False) -> None:
    """Make a store from a backup, or replace one with it."""
    from pelm import Learner

    if store.is_dir() and any(store.iterdir()):
        confirm(f"Replace what {store} has learned with {file}?", yes)
    with Learner.restore(store, file) as learner:
        if as_json:
            show_json(learner.info())
        else:
            show(f"Restored {plural(len(learner.classes()), 'class')} to {store}.")


def merge(
    store: options.Store,
    others: Annotated[list[Path], Argument(metavar="OTHER...", help="Stores or backups, which are only read.")],
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Add what other stores have learned.

    Classes are matched by label, and samples that both hold count once.
    """
    from pelm import Learner

    with Learner.open(store, threads=threads) as learner:
        result = learner.merge(*others)
    report_enrolment(result, f"Merged {plural(result.added, 'new sample')}", as_json)


def check(
    target: options.Target,
    repair: Annotated[bool, Option("--repair", help="Mend what the rest of the store proves.")] = False,
    backbone: Annotated[
        str | None, Option(metavar="NAME|FILE", help="With --repair, the original of a damaged backbone.")
    ] = None,
    salvage: Annotated[Path | None, Option(metavar="NEW", help="Copy what is whole to a new store.")] = None,
    baud: options.Baud = options.DEFAULT_BAUD,
    trace: options.Trace = False,
    as_json: options.Json = False,
) -> None:
    """Verify every checksum, and mend or report any damage.

    The exit status is 1 if damage remains. Nothing is destroyed.
    """
    from pelm import Learner
    from pelm_export import backbone_file

    if (backbone or salvage) and not os.path.isdir(target):
        raise typer.BadParameter("--backbone and --salvage need a store's folder.")
    if os.path.isdir(target):
        # Not through a Learner, since a badly damaged store does not open.
        report = Learner.examine(target, repair=repair, backbone=backbone_file(backbone) if backbone else None)
    else:
        with open_target(target, baud, trace) as learner:
            report = learner.check(repair=repair)
    lost = Learner.salvage(target, salvage) if salvage else report.lost
    if as_json:
        show_json(report, ok=report.ok, lost=lost)
    else:
        for line in report.repaired:
            show(f"Repaired: {line}.")
        for line in report.problems:
            show(f"Damaged: {line}.")
        for label, count in lost.items():
            show(f"Lost: {plural(count, 'sample')} of {label!r}.")
        if report.ok or salvage:
            show(f"Copied what is whole to {salvage}." if salvage else f"{target} is sound.")
    if not report.ok and not salvage:
        raise typer.Exit(1)


def register(app: typer.Typer) -> None:
    for command in (backup, restore, merge, check):
        app.command()(command)
