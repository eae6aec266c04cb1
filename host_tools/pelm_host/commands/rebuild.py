"""`rebuild`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument

from pelm import InputError
from pelm_host.commands import options
from pelm_host.commands.flag_sets import expanded
from pelm_host.commands.input_flags import TableFlags
from pelm_host.commands.setup_flags import SetupFlags, with_backbone_file
from pelm_host.output import counts, plural, progress_bar, show, show_json, warn
from pelm_host.targets import open_target


@expanded
def rebuild(
    target: options.TargetOrBackup,
    new: Annotated[Path, Argument(metavar="NEW", help="The new store's folder.")],
    flags: SetupFlags,
    reading: TableFlags,
    line: options.Line,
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
        with progress_bar("Rebuilding") as progress:
            result = learner.rebuild(new, setup, progress=progress)
    warn(result.warnings)
    if result.left_behind:
        warn([f"Nothing was kept to learn from, so it leaves behind {counts(result.left_behind)}."])
    if as_json:
        show_json(result)
    else:
        samples, classes = plural(sum(result.carried.values()), "sample"), plural(len(result.carried), "class")
        show(f"Made {new}, with {samples} in {classes}.")


def register(app: typer.Typer) -> None:
    app.command()(rebuild)
