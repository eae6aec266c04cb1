"""`backup`, `restore`, `check` and `rebuild`."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, TypeVar

import typer
from typer import Argument, Option

from pelm import CheckReport, ConsentError, InputError, Rebuilt, StoreError, disk
from pelm.errors import NoStoreError, StoreDamagedError
from pelm_host.commands import options
from pelm_host.commands.flag_sets import expanded
from pelm_host.commands.init import SetupFlags, with_backbone_file
from pelm_host.commands.input_flags import TableFlags
from pelm_host.output import confirm, counts, plural, progress_bar, say, show, show_json, warn, will_ask
from pelm_host.targets import examine, holdings, open_target, restored

T = TypeVar("T")
BackupFile = Annotated[Path, Argument(metavar="FILE", help="The backup.")]


@expanded
def backup(
    target: options.Target,
    file: BackupFile,
    line: options.Line,
    backbone: Annotated[
        bool, Option(help="Whether it holds the backbone's file. Without, `restore` may need --backbone.")
    ] = True,
    yes: options.Yes = False,
    as_json: options.Json = False,
) -> None:
    """Copy a store to one checksummed file. It may be in use.

    An earlier backup of the same store is replaced. Any other file is replaced only with consent.
    """

    def save(force: bool) -> None:
        with progress_bar("Saving", in_bytes=True) as progress:
            learner.backup(file, backbone=backbone, force=force, progress=progress)

    with open_target(target, line) as learner:
        _with_consent(save, yes)
    size = file.expanduser().stat().st_size
    if as_json:
        show_json({"file": str(file), "bytes": size})
    else:
        show(f"Saved {target} to {file} ({size / 2**20:.1f} MiB).")


def _with_consent(action: Callable[[bool], T], yes: bool) -> T:
    """Run `action(force)`. If it would destroy something that the command does not name, ask, or else refuse."""
    try:
        return action(yes)
    except ConsentError as error:
        if not will_ask(yes):
            raise StoreError(f"{error.loss} Nothing was changed; add --yes to go on.") from error
        confirm(f"{error.loss} Go on?", yes)
    return action(True)


@expanded
def restore(
    target: options.Target,
    file: BackupFile,
    line: options.Line,
    backbone: Annotated[
        str | None, Option(metavar="NAME|FILE", help="The backbone of a backup that was made without it.")
    ] = None,
    yes: options.Yes = False,
    as_json: options.Json = False,
) -> None:
    """Make a store from a backup, or replace one with it.

    Samples that the store holds and the backup lacks are counted first, and are given up only with consent.
    """

    from pelm import sync

    def agree(force: bool) -> None:
        if not force and (held := holdings(target, line)) is not None:
            with suppress(NoStoreError, StoreDamagedError), open_target(target, line) as learner:
                sync.check_restore(learner, whole)
            confirm(f"Replace {target} with {file}? It holds {held}.", yes)

    with _made_whole(file, backbone) as whole:
        _with_consent(agree, yes)
        with progress_bar("Restoring", in_bytes=True) as progress, restored(target, whole, line, progress) as learner:
            facts = learner.info()
    if as_json:
        show_json(facts)
    else:
        show(f"Restored {plural(len(facts.classes), 'class')} to {target}.")
    say(
        "A sync applies again the corrections that others have seen since this backup. "
        "To keep what those removed, `pelm merge --revive` the backup after that sync."
    )


@contextmanager
def _made_whole(file: Path, backbone: str | None) -> Iterator[Path]:
    if backbone is None:
        yield file
        return
    from pelm import sync
    from pelm_export import original_backbone

    with disk.scratch_folder() as folder:
        sync.with_backbone(file.expanduser(), original_backbone(backbone, file), folder / file.name)
        yield folder / file.name


@expanded
def check(
    target: options.Target,
    line: options.Line,
    repair: Annotated[bool, Option("--repair", help="Mend what the rest of the store proves.")] = False,
    backbone: Annotated[
        str | None, Option(metavar="NAME|FILE", help="For --repair or --salvage, the original of a damaged backbone.")
    ] = None,
    salvage: Annotated[Path | None, Option(metavar="NEW", help="Copy what is whole to a new store.")] = None,
    as_json: options.Json = False,
) -> None:
    """Verify every checksum, and mend or report any damage.

    The exit status is 1 if damage remains. Nothing is destroyed.
    """
    from pelm import Learner
    from pelm_export import original_backbone

    if (backbone or salvage) and not os.path.isdir(os.path.expanduser(target)):
        raise typer.BadParameter("--backbone and --salvage need a store's folder.")
    original = original_backbone(backbone, Path(target)) if backbone else None
    report = examine(target, line, repair, original)
    lost = Learner.salvage(target, salvage, backbone=original) if salvage else report.lost
    if as_json:
        show_json(report, ok=report.ok, lost=lost)
    else:
        _show_report(report, lost)
        if report.ok or salvage:
            show(f"Copied what is whole to {salvage}." if salvage else f"{target} is sound.")
    if not report.ok and not salvage:
        raise typer.Exit(1)


def _show_report(report: CheckReport, lost: dict[str, int]) -> None:
    for repair in report.repaired:
        show(f"Repaired: {repair}.")
    for problem in report.problems:
        show(f"Damaged: {problem}.")
    for label, count in lost.items():
        show(f"Lost: {plural(count, 'sample')} of {label!r}.")


@expanded
def rebuild(
    target: options.TargetOrBackup,
    new: Annotated[Path, Argument(metavar="NEW", help="The new store's folder.")],
    flags: SetupFlags,
    reading: TableFlags,
    line: options.Line,
    yes: Annotated[bool, Option("--yes", "-y", help="Go on even if some samples cannot come along.")] = False,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Make a new store of what this one was taught, with another head or backbone.

    The flags are init's, and each that is left out keeps this store's value, not the default shown. Another head needs
    the kept embeddings, and another backbone the kept pictures. This store is left as it is.
    """
    from pelm import Learner, sync

    Learner.check_vacant(new)
    with open_target(target, line, threads=threads) as learner:
        # To the library, no backbone means the store's own.
        if learner.summary().backbone and (flags.backbone == "none" or flags.scale_from):
            raise InputError(
                f"{target} takes pictures, and so does what is rebuilt from it; for a store of vectors, "
                "`pelm embed` its pictures and `pelm learn` that file."
            )
        setup = with_backbone_file(flags.setup(sync.setup_of(learner), reading), quiet=as_json)

        def build(force: bool) -> Rebuilt:
            with progress_bar("Rebuilding") as progress:
                return learner.rebuild(new, setup, force=force, progress=progress)

        result = _with_consent(build, yes)
    warn(result.warnings)
    if result.left_behind:
        warn([f"Nothing was kept to learn from, so it leaves behind {counts(result.left_behind)}."])
    if as_json:
        show_json(result)
    else:
        samples, classes = plural(sum(result.carried.values()), "sample"), plural(len(result.carried), "class")
        show(f"Made {new}, with {samples} in {classes}.")


def register(app: typer.Typer) -> None:
    for command in (backup, restore, check, rebuild):
        app.command()(command)
