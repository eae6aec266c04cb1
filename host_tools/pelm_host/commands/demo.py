"""`demo`."""

from typing import Annotated

import typer
from typer import Argument

from pelm_export import DEFAULT_BACKBONE
from pelm_host.commands.init import BackboneFlag


def demo(
    data: Annotated[
        str | None, Argument(metavar="[DATA]", help="Your photos, in class folders. Default: drawn shapes.")
    ] = None,
    backbone: BackboneFlag = DEFAULT_BACKBONE,
) -> None:
    """Show a new class being learned without forgetting.

    It learns some classes in a temporary folder, restarts, adds one, and scores the old and the new.
    """
    from pelm_host.demo import run_demo

    run_demo(data, backbone)


def register(app: typer.Typer) -> None:
    app.command()(demo)
