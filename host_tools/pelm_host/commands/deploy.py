"""`deploy` and `doctor`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from pelm_host.commands import options
from pelm_host.commands.flag_sets import expanded, given
from pelm_host.commands.options import with_camera_file
from pelm_host.commands.serial import show_qr_code
from pelm_host.commands.watch import WatchCamera, WatchFlags
from pelm_host.output import say, show, show_json, show_table

if TYPE_CHECKING:
    from pelm_host.deploy.deployment import Deployment
    from pelm_host.deploy.network import Directions
    from pelm_host.deploy.steps import DeployResult


RuntimeChoice = Literal["onnxruntime", "onnxruntime-gpu", "litert", "tflite-runtime"]


@expanded
def deploy(
    context: typer.Context,
    store: options.Store,
    watching: WatchFlags,
    board: Annotated[
        str, Option("--board", metavar="BOARD", help="Such as pi-4, pi-5, jetson-orin-nano, or a JSON profile.")
    ],
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="BUNDLE", help="Write a folder, a .tar, a .tar.gz or a .zip.")
    ] = None,
    ssh: Annotated[str | None, Option(metavar="USER@HOST", help="Install it there, start it and check it.")] = None,
    ssh_option: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="One of ssh's -o options, such as Port=2222.")
    ] = None,
    replace_store: Annotated[
        bool, Option("--replace-store", help="With --ssh, back up the device's store, then replace it with STORE.")
    ] = False,
    port: Annotated[
        str | None,
        Option(
            "--port",
            metavar="PORT",
            help="The device's serial port. Default: its header's, or with --listen or --watch none.",
        ),
    ] = None,
    baud: options.Baud = options.DEFAULT_BAUD,
    listen: Annotated[
        str | None,
        Option(metavar="HOST:PORT", help="Serve the page and the HTTP API here, such as 0.0.0.0:8443. Makes a key."),
    ] = None,
    certificate: Annotated[
        Path | None, Option(metavar="FILE", help="A PEM certificate with its key. Default: one that pelm makes.")
    ] = None,
    camera: options.Cameras = None,
    camera_file: options.CameraFile = None,
    read_only: Annotated[bool, Option("--read-only", help="The device refuses every change.")] = False,
    snapshots: Annotated[bool, Option("--snapshots", help="Peers may fetch camera pictures.")] = False,
    share: Annotated[bool, Option("--share", help="Peers may fetch embeddings, as `sync` does.")] = False,
    key_file: options.KeyFile = None,
    watch: WatchCamera = None,
    threads: options.Threads = None,
    without: Annotated[
        list[str] | None,
        Option(metavar="FLAG", help="Drop a flag that the device has, such as share or watch. May be repeated."),
    ] = None,
    os_name: Annotated[
        str | None,
        Option(
            "--os", metavar="NAME", help="Such as bookworm or jetpack7. Default: trixie on a Pi, jetpack6 on an Orin."
        ),
    ] = None,
    python: Annotated[
        str | None, Option(metavar="X.Y|PATH", help="The device's Python, if not its system's. A path needs --ssh.")
    ] = None,
    runtime: Annotated[RuntimeChoice | None, Option(help="Default: what suits the store's backbone.")] = None,
    wheel: Annotated[
        list[Path] | None, Option(metavar="FILE", help="A wheel to add, such as a Jetson's onnxruntime-gpu.")
    ] = None,
    ram: Annotated[str | None, Option(metavar="SIZE", help="The board's RAM, if above its smallest model's.")] = None,
    as_json: options.Json = False,
) -> None:
    """Put pelm and a store on a Raspberry Pi or a Jetson.

    The device needs no network and no pip. Deploying again upgrades it, and it keeps what it has learned
    and each flag that is not given again.
    """
    from pelm.errors import require
    from pelm_host.boards import find_board

    if (output is None) == (ssh is None):
        raise typer.BadParameter("Give either -o BUNDLE or --ssh USER@HOST.")
    if ssh is None and (replace_store or ssh_option):
        raise typer.BadParameter("--ssh-option and --replace-store need --ssh; install.sh has a --replace-store too.")
    for module in ("resolvelib", "wheel", "pip"):
        require(module, None, "Making a bundle")

    from pelm_host.deploy import steps
    from pelm_host.deploy.deployment import Deployment
    from pelm_host.deploy.device.flags import flag_name

    values = {
        "port": port,
        "baud": baud if given(context, "baud") else None,
        "listen": listen,
        "threads": threads,
    }
    switches = {"read-only": read_only, "snapshots": snapshots, "share": share}
    files = {
        "key-file": key_file,
        "certificate": certificate,
        "mqtt-password-file": watching.mqtt_password_file,
        "mqtt-ca-file": watching.mqtt_ca_file,
    }
    words = [
        *(f"--{name}={value}" for name, value in values.items() if value is not None),
        *(f"--camera={source}" for source in with_camera_file(camera, camera_file)),
        *(f"--{name}" for name, is_on in switches.items() if is_on),
        *(word for word in _watch_words(watching, watch, ssh is not None) if flag_name(word) not in files),
    ]
    deployment = Deployment(
        store,
        find_board(board),
        words,
        output=output,
        destination=ssh,
        ssh_options=ssh_option or (),
        os_name=os_name,
        python=python,
        ram=ram,
        runtime=runtime,
        own_wheels=wheel or (),
        replace_store=replace_store,
        files={name: Path(file) for name, file in files.items() if file},
        dropped=_dropped(context, without or (), [*values, *switches, *files, "camera", "watch"]),
    )
    _report(deployment, steps.deploy(deployment, say), as_json)


def _watch_words(watching: WatchFlags, watch: list[str] | None, over_ssh: bool) -> list[str]:
    """Over ssh, an output may be changed without naming again the camera that the device watches."""
    if over_ssh and not watch and watching != WatchFlags():
        return [word for word in watching.for_cameras(["camera:0"]).flags() if not word.startswith("--watch=")]
    return chosen.flags() if (chosen := watching.options(watch)) else []


def _dropped(context: typer.Context, without: Sequence[str], others: Sequence[str]) -> tuple[str, ...]:
    """Return the names of the flags that `--without` drops. Those that need a dropped one go with it."""
    of_watch = [option.opts[0][2:] for option in context.command.params if option.name in vars(WatchFlags())]
    along = {
        "watch": of_watch,
        "mqtt": [name for name in of_watch if name.startswith("mqtt-")],
        "log": ["log-size"],
        "listen": ["certificate"],
    }
    names = [name.removeprefix("--") for name in without]
    if unknown := set(names) - {*others, *of_watch}:
        raise typer.BadParameter(
            f"a device has no flag {min(unknown)!r}; name one of `serve`'s.", param_hint="--without"
        )
    return tuple(each for name in names for each in (name, *along.get(name, ())))


def _report(deployment: "Deployment", result: "DeployResult", as_json: bool) -> None:
    from pelm_host.deploy.bundle import size_of
    from pelm_host.deploy.device.manifest import dotted, with_problems

    made, output, directions = result.manifest, deployment.output, result.directions
    flags = made.flags_on(None)
    if as_json:
        facts = {"version": made.version, "board": made.board, "machine": made.platform.machine}
        where = {"bundle": str(output), "bytes": size_of(output)} if output else {"ssh": deployment.destination}
        return show_json(
            facts | where,
            python=dotted(made.platform.python),
            runtime=made.runtime,
            port=flags.value("port"),
            baud=flags.baud,
            cameras=flags.values("camera"),
            **{name.replace("-", "_"): flags.has(name) for name in ("read-only", "snapshots", "share")},
            flags=flags.words,
            private_files=flags.private_files,
            problems=result.problems,
            **(vars(directions) if directions else {}),
        )
    if output:
        show(f"Made {output} ({size_of(output) / 2**20:,.0f} MiB) for {deployment.board.title}, {made.platform}.")
        show(f"It will serve, {flags}.")
        show(f"Copy it to the device{'' if output.is_dir() else ', unpack it'}, and run in it: sudo sh install.sh")
    if directions:
        _show_directions(directions)
    if not output:
        show(f"{deployment.destination} runs pelm {made.version}, {flags}{with_problems(result.problems)}.")


def _show_directions(directions: "Directions") -> None:
    from pelm_host.deploy.network import ANY_BOARD

    if directions.link is None:
        return show(f"It keeps its key. `pelm token {directions.url} --key-file KEY` signs a phone in.")
    is_placed = f"//{ANY_BOARD}:" not in directions.url
    if not is_placed:
        show(f"Below, put the board's name or address in place of {ANY_BOARD}.")
    show(f"This link signs one browser in, within a day: {directions.link}")
    if is_placed:
        show_qr_code(directions.link)
    show(f"This asks the device: {directions.curl}")


@expanded
def doctor(
    watching: WatchFlags,
    store: Annotated[
        Path | None, Argument(metavar="[STORE]", help="The store to check. Default: the deployed one.")
    ] = None,
    port: Annotated[
        str | None, Option("--port", metavar="PORT", help="The port to check. Default: the deployed one.")
    ] = None,
    camera: options.Cameras = None,
    camera_file: options.CameraFile = None,
    speed: Annotated[bool, Option("--speed", help="Also time a picture, an enrolment and a solve.")] = False,
    as_json: options.Json = False,
) -> None:
    """Check this device, and say how to mend what is wrong.

    It sends nothing on the port. The exit status is 1 if there is a problem.
    """
    from dataclasses import asdict

    from pelm_host.doctor.checks import examine

    outputs = watching.for_cameras(["camera:0"]) if watching != WatchFlags() else None
    findings = examine(store, port, with_camera_file(camera, camera_file), watch=outputs)
    figures = {}
    if speed:
        from pelm_host.doctor.speed import check_speed

        timed, measured = check_speed(store)
        findings += timed
        figures = {"speed": measured and asdict(measured)}
    ok = all(finding.status != "problem" for finding in findings)
    if as_json:
        show_json({"ok": ok, "checks": [asdict(finding) for finding in findings], **figures})
    else:
        rows: list[tuple[str, str, str]] = []
        for finding in findings:
            rows += [(finding.status, finding.check, finding.detail)]
            rows += [("", "", f"Fix: {finding.fix}")] if finding.fix else []
        show_table(rows)
    if not ok:
        raise typer.Exit(1)


def register(app: typer.Typer) -> None:
    app.command()(deploy)
    app.command()(doctor)
