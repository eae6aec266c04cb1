"""`deploy` and `doctor`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from pelm_host.commands import options
from pelm_host.commands.flag_sets import expanded
from pelm_host.commands.watch import WatchCamera, WatchFlags
from pelm_host.output import say, show, show_json, show_table

if TYPE_CHECKING:
    from pelm_host.deploy.deployment import Deployment
    from pelm_host.deploy.steps import DeployResult


RuntimeChoice = Literal["onnxruntime", "onnxruntime-gpu", "litert", "tflite-runtime"]


@expanded
def deploy(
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
        Option("--port", metavar="PORT", help="The device's serial port. Default: its header's, or with --watch none."),
    ] = None,
    baud: options.Baud = options.DEFAULT_BAUD,
    camera: options.Cameras = None,
    read_only: Annotated[bool, Option("--read-only", help="The device refuses every change.")] = False,
    snapshots: Annotated[bool, Option("--snapshots", help="The line's peer may fetch camera pictures.")] = False,
    share: Annotated[bool, Option("--share", help="The line's peer may fetch embeddings, as `sync` does.")] = False,
    key_file: options.KeyFile = None,
    watch: WatchCamera = None,
    threads: options.Threads = None,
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

    The device needs no network and no pip. Deploying again upgrades it, and keeps what it has learned.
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
    from pelm_host.deploy.device.manifest import Serving

    deployment = Deployment(
        store,
        find_board(board),
        Serving(port or "", baud, tuple(camera or ()), read_only, threads, snapshots, share),
        output=output,
        destination=ssh,
        ssh_options=ssh_option or (),
        os_name=os_name,
        python=python,
        ram=ram,
        runtime=runtime,
        own_wheels=wheel or (),
        replace_store=replace_store,
        key_file=key_file,
        watch=watching.options(watch),
    )
    _report(deployment, steps.deploy(deployment, say), as_json)


def _report(deployment: "Deployment", result: "DeployResult", as_json: bool) -> None:
    from dataclasses import asdict

    from pelm_host.deploy.bundle import size_of
    from pelm_host.deploy.device.manifest import dotted, with_problems

    made, output = result.manifest, deployment.output
    if as_json:
        facts = {"version": made.version, "board": made.board, "machine": made.platform.machine}
        where = {"bundle": str(output), "bytes": size_of(output)} if output else {"ssh": deployment.destination}
        serving = asdict(made.serving) | {
            "port": made.serving.port or None,
            "watch": made.serving.watch and made.serving.watch.options,
        }
        show_json(
            facts | where,
            python=dotted(made.platform.python),
            runtime=made.runtime,
            **serving,
            problems=result.problems,
        )
    elif output:
        show(f"Made {output} ({size_of(output) / 2**20:,.0f} MiB) for {deployment.board.title}, {made.platform}.")
        show(f"It will serve {made.serving}.")
        show(f"Copy it to the device{'' if output.is_dir() else ', unpack it'}, and run in it: sudo sh install.sh")
    else:
        show(f"{deployment.destination} runs pelm {made.version}, {made.serving}{with_problems(result.problems)}.")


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
    speed: Annotated[bool, Option("--speed", help="Also time a picture, an enrolment and a solve.")] = False,
    as_json: options.Json = False,
) -> None:
    """Check this device, and say how to mend what is wrong.

    It sends nothing on the port. The exit status is 1 if there is a problem.
    """
    from dataclasses import asdict

    from pelm_host.doctor.checks import examine

    outputs = watching.for_cameras(["camera:0"]) if watching != WatchFlags() else None
    findings = examine(store, port, camera or (), watch=outputs)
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
