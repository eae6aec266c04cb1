"""`serve`, `token`, `ports` and `snapshot`."""

import io
import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from pelm import InputError
from pelm_host.commands import options
from pelm_host.commands.flag_sets import expanded
from pelm_host.commands.watch import WatchCamera, WatchFlags
from pelm_host.output import say, show, show_json, show_table, warn
from pelm_host.targets import open_target


@expanded
def serve(
    store: options.Store,
    watching: WatchFlags,
    port: Annotated[
        str | None, Option("--port", metavar="PORT", help="The serial port, such as /dev/serial0. It is waited for.")
    ] = None,
    listen: Annotated[
        str | None,
        Option(
            metavar="HOST:PORT", help="Serve the page and the HTTP API here, such as 0.0.0.0:8443. Needs --key-file."
        ),
    ] = None,
    certificate: Annotated[
        Path | None,
        Option(metavar="FILE", help="A PEM certificate with its key. Default: one that pelm makes and keeps."),
    ] = None,
    baud: options.Baud = options.DEFAULT_BAUD,
    cameras: options.Cameras = None,
    camera_file: options.CameraFile = None,
    read_only: Annotated[bool, Option("--read-only", help="Refuse every change.")] = False,
    snapshots: Annotated[bool, Option("--snapshots", help="Let the peer see the cameras' pictures.")] = False,
    share: Annotated[
        bool, Option("--share", help="Let embeddings and kept pictures leave: for backup, restore and sync.")
    ] = False,
    key_file: options.KeyFile = None,
    threads: options.Threads = None,
    trace: options.Trace = False,
    as_json: options.Json = False,
    watch: WatchCamera = None,
) -> None:
    """Answer hosts, microcontrollers and phones, on a serial port or the network.

    It runs until SIGTERM or Ctrl-C. Peers can use only the cameras that are given here. With --watch the device also
    acts on what it sees.
    """
    from pelm_bridge.daemon import Ways, serving
    from pelm_bridge.policy import Policy, read_key

    watch_options = watching.options(watch)
    if port is None and listen is None and watch_options is None:
        raise typer.BadParameter("give one, or --listen HOST:PORT, or --watch camera:N.", param_hint="--port")
    if listen is not None and key_file is None:
        cause = (
            "on the network every request needs a key; make one with `(umask 077; openssl rand -hex 32 > pelm.key)`."
        )
        raise typer.BadParameter(cause, param_hint="--key-file")
    if certificate is not None and listen is None:
        raise typer.BadParameter("it is for --listen, so give that too.", param_hint="--certificate")
    if read_only and watching.buttons:
        raise typer.BadParameter("a button teaches, so it cannot go with --read-only.", param_hint="--button")
    policy = Policy(read_only, snapshots, share, read_key(key_file) if key_file else None)
    with serving(
        store,
        Ways(port, baud, listen, certificate),
        camera_sources=options.with_camera_file(cameras, camera_file),
        policy=policy,
        watch=watch_options,
        threads=threads,
        say=say,
        trace=trace,
    ) as (server, site):
        url = site and site.listener.url
        if as_json:
            show_json({"store": str(store), "port": port, "baud": baud, "read_only": read_only, "url": url})
        elif url:
            show(url)
        if site is not None:
            say(f"Serving {store} at {url}. `pelm token {url} --key-file {key_file}` signs a phone in.")
            if site.listener.certificate is not None:
                say(f"Its certificate has sha256={site.listener.certificate.fingerprint}")
        if watch:
            say(f"Watching {', '.join(watch)} with {store}.")
        if server.has_port:
            say(f"Serving {store} on {port} at {baud} baud{', read-only' if read_only else ''}.")
        server.run()
    say("Stopped.")


def token(
    url: Annotated[str, Argument(metavar="URL", help="The device, as its `pelm serve --listen` prints it.")],
    key_file: options.KeyFile = None,
    ask: Annotated[
        str | None, Option("--ask", metavar="NAME", help="Make a token that can only ask, for the program NAME.")
    ] = None,
    list_all: Annotated[bool, Option("--list", help="List the tokens of phones and programs.")] = False,
    revoke: Annotated[str | None, Option(metavar="ID", help="Revoke a token.")] = None,
    save_certificate: Annotated[
        Path | None, Option(metavar="FILE", help="Also save the device's certificate, for a program to check it by.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Sign a phone in to a device, or manage the device's tokens.

    It prints a link and its QR code, which sign in one browser within a day. That browser then stays signed in.
    """
    import ssl

    from pelm_bridge.client.network import Connection
    from pelm_bridge.http.tokens import sign_in_link
    from pelm_bridge.policy import read_key
    from pelm_bridge.tls import curl_pin_of, fingerprint_of
    from pelm_host.files import check_output, replacing

    if (ask is not None) + list_all + (revoke is not None) > 1:
        raise typer.BadParameter("give only one of --ask, --list and --revoke.")
    if save_certificate is not None:
        check_output(save_certificate)
    with closing(Connection(url, read_key(key_file) if key_file else None)) as device:
        tokens = device.call_api("tokens")
        if save_certificate is not None:
            if device.certificate is None:
                raise InputError(f"{device.name} has no certificate that needs saving; leave out --save-certificate.")
            with replacing(save_certificate) as file:
                file.write(ssl.DER_cert_to_PEM_cert(device.certificate).encode())
        if list_all or revoke is not None:
            shown = tokens if list_all else [device.call_api("revoke", {"id": revoke})]
            return _show_tokens(shown, as_json, are_revoked=not list_all)
        secret = (device.call_api("ticket", {}) if ask is None else device.call_api("tokens", {"name": ask}))["secret"]
    fingerprint = fingerprint_of(device.certificate) if device.certificate else None
    pin = curl_pin_of(device.certificate) if device.certificate else None
    key, made = ("link", sign_in_link(device.name, secret, fingerprint)) if ask is None else ("token", secret)
    if as_json:
        return show_json({key: made, "fingerprint": fingerprint, "curl_pin": pin})
    show(made)
    if ask is None:
        show_qr_code(made)
    if pin is not None:
        say(f"The device's certificate has sha256={fingerprint}")
        say(f"curl checks it with: -k --pinnedpubkey {pin}")


def show_qr_code(link: str) -> None:
    """Draw it on a terminal only."""
    if sys.stderr.isatty():
        import segno

        # With its own colours, since a phone cannot read a code that a dark terminal has inverted.
        segno.make(link, error="L").terminal(drawn := io.StringIO(), border=2, compact=True)
        print(*(f"\x1b[97;40m{line}\x1b[0m" for line in drawn.getvalue().splitlines()), sep="\n", file=sys.stderr)


def _show_tokens(tokens: list[dict[str, Any]], as_json: bool, are_revoked: bool) -> None:
    if as_json:
        show_json({"tokens": tokens})
    elif are_revoked:
        show(f"Revoked {tokens[0]['id']} ({tokens[0]['name']}).")
    else:
        rows = [(one["id"], one["made"], "ask" if one["asks_only"] else "use the page", one["name"]) for one in tokens]
        show_table([("id", "made", "may", "name"), *rows])


def ports(as_json: options.Json = False) -> None:
    """List serial ports, and what stands in their way."""
    from pelm_bridge.ports import list_ports

    found = list_ports()
    if as_json:
        for port in found:
            show_json(port)
    elif found:
        rows = [(port.device, port.description, port.stable_name or "") for port in found]
        show_table([("port", "description", "stable name"), *rows])
        warn(problem for port in found for problem in port.problems)
    if not found:
        say("No serial port was found; plug in the adapter, or turn on the board's UART.")


@expanded
def snapshot(
    target: options.Target,
    image: Annotated[str, Argument(metavar="IMAGE", help="camera:N, or a file.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="Where to save it, as .png or .jpg.")],
    line: options.Line,
    crop: options.Crop = None,
    cameras: options.Cameras = None,
    camera_file: options.CameraFile = None,
    as_json: options.Json = False,
) -> None:
    """Save a camera's picture as the backbone sees it.

    A device sends one only if its `serve` has --snapshots.
    """
    from PIL import Image

    from pelm import disk
    from pelm_host.files import check_output

    cameras = options.with_camera_file(cameras, camera_file)
    kind = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}.get(output.suffix.lower())
    if kind is None:
        raise typer.BadParameter("the name must end in .png or .jpg.", param_hint="--output")
    check_output(output)
    with open_target(target, line, cameras=cameras) as learner:
        picture = Image.fromarray(learner.snapshot(image, crop=crop))
    picture.save(file := io.BytesIO(), kind, quality=95)
    disk.replace(output, [file.getvalue()], disk.PRIVATE_FILE)
    if as_json:
        show_json({"file": str(output), "width": picture.width, "height": picture.height})
    else:
        show(f"Saved {output} ({picture.width} × {picture.height}).")


def register(app: typer.Typer) -> None:
    for command in (serve, token, ports, snapshot):
        app.command()(command)
