"""`init`."""

import typer

from pelm_host.commands import options
from pelm_host.commands.flag_sets import expanded
from pelm_host.commands.input_flags import TableFlags
from pelm_host.commands.setup_flags import SetupFlags, with_backbone_file
from pelm_host.output import show, show_json


@expanded
def init(store: options.Store, flags: SetupFlags, reading: TableFlags, as_json: options.Json = False) -> None:
    """Make a new, empty store."""
    from pelm import Learner

    Learner.check_vacant(store)
    setup = with_backbone_file(flags.setup(reading=reading), quiet=as_json)
    with Learner.create(store, setup=setup) as learner:
        info = learner.info()
    if as_json:
        show_json(info)
    else:
        source = info.backbone or f"vectors of {info.dim:,} values"
        show(f"Made {store}: {source}, with a head {info.width:,} wide in {info.dtype}.")


def register(app: typer.Typer) -> None:
    app.command()(init)
