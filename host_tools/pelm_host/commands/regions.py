"""`region` and `inbox`."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from pelm import InboxFrame, InputError, Region, Target
from pelm_host.commands import options
from pelm_host.commands.flag_sets import expanded
from pelm_host.output import counts, plural, say, show, show_json, show_table, warn
from pelm_host.targets import open_target


@expanded
def region(
    target: options.Target,
    line: options.Line,
    name: Annotated[str | None, Argument(metavar="[NAME]", help="The region to set, show or remove.")] = None,
    box: Annotated[
        str | None, Argument(metavar="[X,Y,W,H]", help="Its top left corner and its size, in fractions of the view.")
    ] = None,
    kind: Annotated[
        str | None, Option("--kind", metavar="KIND", help="Regions of one kind share their classes. Default: NAME.")
    ] = None,
    on: Annotated[str | None, Option(metavar="camera:N", help="The camera that sees it. Default: camera:0.")] = None,
    remove: Annotated[bool, Option("--remove", help="Remove it. What it was taught stays.")] = False,
    as_json: options.Json = False,
) -> None:
    """List, set or remove named parts of a camera's view.

    Teach one with `enroll --region NAME`. `predict` and `watch` then answer for each region.
    """
    from pelm.cameras import camera_number

    camera, is_change = camera_number(on), any(value is not None for value in (box, kind, on))
    if name is None and (is_change or remove):
        raise typer.BadParameter("name the region.", param_hint="NAME")
    if remove and is_change:
        raise typer.BadParameter("it takes only the region's name.", param_hint="--remove")
    if on is not None and camera is None:
        raise typer.BadParameter("give a camera, such as camera:1.", param_hint="--on")
    with open_target(target, line) as learner:
        if name is not None and remove:
            learner.remove_region(name)
            say(f"Removed the region {name!r}. What it was taught stays, until `pelm forget`.")
        elif name is not None and is_change:
            learner.set_region(name, box or _named(learner, name).box, kind=kind, camera=camera)
        regions = learner.regions() if name is None or is_change or remove else [_named(learner, name)]
    if as_json:
        show_json({"regions": regions})
    elif shown := [each for each in regions if not remove and name in (None, each.name)]:
        rows = [(r.name, r.kind, f"camera:{r.camera}", ",".join(f"{value:g}" for value in r.box)) for r in shown]
        show_table([("name", "kind", "on", "box"), *rows])
    elif name is None:
        say(f"{target} has no region; add one with `pelm region {target} NAME X,Y,W,H`.")


def _named(learner: Target, name: str) -> Region:
    for region in learner.regions():
        if region.name == name:
            return region
    raise InputError(f"There is no region {name!r}; give its box as X,Y,W,H to add it.")


@expanded
def inbox(
    target: options.Target,
    line: options.Line,
    ids: Annotated[
        list[str] | None, Argument(metavar="[ID]...", help="Frames, by their ids or the starts of them.")
    ] = None,
    teach: Annotated[
        str | None, Option(metavar="LABEL", help="Teach the frames as this, which takes them out.")
    ] = None,
    background: Annotated[bool, Option("--background", help="With --teach: they show the empty scene.")] = False,
    not_this: Annotated[bool, Option("--not-this", help="With --teach: they are to be answered as unknown.")] = False,
    dismiss: Annotated[bool, Option("--dismiss", help="Delete the frames.")] = False,
    every: Annotated[bool, Option("--all", help="In place of ids: every frame.")] = False,
    save: Annotated[Path | None, Option(metavar="FOLDER", help="Save the frames as ID.jpg, to look at.")] = None,
    as_json: options.Json = False,
) -> None:
    """List, teach or dismiss the frames that a watch was unsure of.

    A watch collects them in a store that keeps pictures.
    """
    if (teach is not None) + dismiss + (save is not None) > 1:
        raise typer.BadParameter("give only one of --teach, --dismiss and --save.")
    if (background or not_this) and teach is None:
        raise typer.BadParameter("--background and --not-this go with --teach LABEL.")
    if (ids and every) or ((teach is not None or dismiss) and not (ids or every)):
        raise typer.BadParameter("give either the frames' ids or --all.")
    with open_target(target, line) as learner:
        chosen = ids or [frame.id for frame in learner.inbox()]
        done: dict[str, int] = {}
        if teach is not None and chosen:
            taught = learner.teach_inbox(teach, *chosen, background=background, not_this=not_this)
            warn(taught.warnings)
            done, report = {"added": taught.added}, f"Taught {counts(taught.classes)}."
        elif dismiss:
            done = {"dismissed": learner.dismiss(*chosen)}
            report = f"Dismissed {plural(done['dismissed'], 'frame')}."
        elif save is not None:
            _save(learner, chosen, save)
            done, report = {"saved": len(chosen)}, f"Saved {plural(len(chosen), 'frame')} in {save}."
        frames = [frame for frame in learner.inbox() if done or frame.id.startswith(tuple(chosen))]
        keeps_pictures = learner.summary().keeps_pictures
    if as_json:
        show_json({"frames": frames, **done})
    elif done:
        show(report)
    elif frames:
        show_table([("id", "time", "view", "answer", "likeliest"), *map(_row, frames)])
    elif keeps_pictures:
        say("The inbox has no such frame." if ids else "The inbox is empty.")
    else:
        say(
            f"The inbox is off while {target} keeps no pictures; `pelm config {target} keep_pictures=true` turns it on."
        )


def _save(learner: Target, ids: list[str], folder: Path) -> None:
    from pelm import disk

    disk.make_folder(folder, disk.PRIVATE_FOLDER)
    for id in ids:
        jpeg = learner.inbox_picture(id)
        disk.replace(folder / f"{Path(id).name}.jpg", [jpeg], disk.PRIVATE_FILE)


def _row(frame: InboxFrame) -> tuple[str, ...]:
    # Python 3.10 does not read the Z.
    time = datetime.fromisoformat(frame.time.replace("Z", "+00:00")).astimezone()
    likeliest = f"{frame.best} {frame.score:.2f}" if frame.best else "-"
    return frame.id, f"{time:%Y-%m-%d %H:%M}", frame.region or f"camera:{frame.camera}", frame.state, likeliest


def register(app: typer.Typer) -> None:
    for command in (region, inbox):
        app.command()(command)
