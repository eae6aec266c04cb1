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
    """Learn some classes, restart, add one, and show that none is forgotten.

    It all happens in a temporary folder.
    """
    from pelm_host.demo.story import tell

    tell(data, backbone)


def register(app: typer.Typer) -> None:
    app.command()(demo)
