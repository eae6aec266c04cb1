"""The flags that `watch`, `serve` and `deploy` share."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from pelm import InputError
from pelm_host.commands.options import Crop
from pelm_host.output import sentence

if TYPE_CHECKING:
    from pelm.watching import WatchOptions

WatchCamera = Annotated[
    str | None, Option("--watch", metavar="camera:N", help="Act on what this camera sees, as `pelm watch` does.")
]


@dataclass(frozen=True)
class WatchFlags:
    crop: Crop = None
    settle_s: Annotated[
        float | None, Option("--settle", metavar="SECONDS", help="How long a scene must be still. Default: 0.4.")
    ] = None
    views: Annotated[int | None, Option(metavar="N", help="Frames to each answer. Default: 3.")] = None
    pins: Annotated[
        list[str] | None,
        Option(
            "--pin",
            metavar="LINE=WHEN",
            help="Set a GPIO line for a label, or for known, unknown or empty: GPIO17=bolt. For a pulse: "
            "GPIO17,200ms=bolt. For active low: GPIO17,low=bolt. May be repeated.",
        ),
    ] = None
    buttons: Annotated[
        list[str] | None,
        Option(
            "--button",
            metavar="LINE=LABEL",
            help="A button between this line and ground teaches what is in view. For the empty scene: "
            "GPIO27,background=tray. May be repeated.",
        ),
    ] = None
    mqtt: Annotated[
        str | None, Option(metavar="URL", help="Publish to mqtt://[USER@]HOST[:PORT], or with TLS mqtts://...")
    ] = None
    mqtt_name: Annotated[
        str | None, Option(metavar="NAME", help="The name in topics and in Home Assistant. Default: the host's.")
    ] = None
    mqtt_password_file: Annotated[
        str | None, Option(metavar="FILE", help="A file that holds USER's password. Default: $PELM_MQTT_PASSWORD.")
    ] = None
    mqtt_ca_file: Annotated[
        str | None, Option(metavar="FILE", help="The certificate of the broker's authority, if it is a private one.")
    ] = None
    run: Annotated[
        list[str] | None,
        Option(
            metavar="COMMAND",
            help="Run this for each event, with no shell. It gets PELM_STATE, PELM_LABEL and the JSON on stdin. "
            "May be repeated.",
        ),
    ] = None
    log: Annotated[str | None, Option(metavar="FILE", help="Add each event to this file, as a line of JSON.")] = None
    log_size: Annotated[
        float | None, Option(metavar="MIB", help="The most that FILE and FILE.1 take together. Default: 10.")
    ] = None

    def options(self, camera: str | None) -> "WatchOptions | None":
        """None if there is no camera to watch."""
        if camera is not None:
            return self.for_camera(camera)
        if self != WatchFlags():
            raise typer.BadParameter("The flags for acting on what is seen need --watch camera:N.")
        return None

    def for_camera(self, camera: str) -> "WatchOptions":
        from pelm.cameras import camera_number
        from pelm.watching import WatchOptions

        try:
            if (number := camera_number(camera)) is None:
                raise InputError("Only a camera can be watched; give camera:0, and name its source with --camera 0=...")
            return WatchOptions(number, **{name: value for name, value in asdict(self).items() if value is not None})
        except InputError as error:
            raise typer.BadParameter(sentence(error)) from error
