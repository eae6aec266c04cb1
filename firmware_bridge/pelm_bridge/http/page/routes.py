"""The page's own routes. Each is a method whose annotated parameters are checked against the request.

A refusal by the target is answered with 200 and a `failure`. Statuses from 400 up are for requests that the page would
never make. No route takes a path: the static files are looked up in a table.
"""

import inspect
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import msgspec
from starlette.background import BackgroundTask
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route

from pelm import DeviceCamera, limits
from pelm.inputs.labels import clean_label
from pelm.inputs.pictures.framing import parse_crop
from pelm.inputs.samples import Sample
from pelm.results import Kind
from pelm_bridge.http.page.session import Activity, Failure, Session, scratch_folder
from pelm_bridge.http.page.takes import Subject, Takes, learn_archive

MAX_JSON_BYTES = 2**20
MAX_UPLOAD_BYTES = 64 * 2**20
# Not `mimetypes`, which on Windows reads the registry, where .js is often text/plain: browsers refuse such a module.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}

Handler: TypeAlias = Callable[..., object]
CameraNumber: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=999)]
Share: TypeAlias = Annotated[float, msgspec.Meta(ge=0, le=1)]
Top: TypeAlias = Annotated[int, msgspec.Meta(ge=1, le=limits.MAX_CLASSES)]


class Routes:
    """`more` are the handlers that only a host has: making a store, and exporting it."""

    def __init__(self, session: Session, more: Sequence[Handler] = ()) -> None:
        self._session = session
        self._takes = Takes(session)
        self._more = more

    def table(self) -> list[Route]:
        handlers: list[Handler] = [
            *(self.state, self.preview, self.answer, self.answer_camera, self.tune, self.config, self.backup),
            *(self.check_label, self.begin, self.add, self._takes.finish, self._takes.cancel, self.learn_archive),
            *(self.standings, self.samples, self.picture, self.review),
            *(self.remove, self.relabel, self.rename, self.forget, self.undo),
            *self._more,
        ]
        return [*_static_files(), *map(_route, handlers)]

    def close(self) -> None:
        self._takes.close()

    def state(self) -> object:
        return {
            **asdict(self._session.look()),
            "name": self._session.name,
            "is_port": self._session.is_port,
            "max_upload_bytes": MAX_UPLOAD_BYTES,
            "activities": [
                {**asdict(activity), "elapsed_s": time.monotonic() - activity.started}
                for activity in self._session.activities()
            ],
        }

    def preview(self, camera: CameraNumber, side: int) -> Response:
        jpeg = self._session.ask("Fetching the camera's picture", lambda target: target.preview(camera, side=side))
        return Response(jpeg, media_type="image/jpeg")

    def answer(self, file: bytes, name: str, top: Top) -> object:
        return self._session.ask("Answering", lambda target: target.predict(Sample(name, file), top=top)[0])

    def answer_camera(self, camera: CameraNumber, top: Top, crop: str | None = None) -> object:
        return self._session.ask(
            "Answering", lambda target: target.predict(DeviceCamera(camera), top=top, crop=crop)[0]
        )

    def check_label(self, label: str) -> str:
        return clean_label(label)

    def begin(
        self,
        kind: Kind,
        label: str | None = None,
        filter: bool = False,
        camera: CameraNumber | None = None,
        crop: str | None = None,
    ) -> str:
        return self._takes.begin(Subject(label, kind, filter, camera, parse_crop(crop)))

    def add(self, file: bytes, take: str, name: str, label: str | None = None) -> str:
        return self._takes.find(take).add(name, file, label)

    def learn_archive(self, file: bytes, name: str) -> object:
        return learn_archive(self._session, name, file)

    def standings(self) -> object:
        return self._session.ask("Comparing the classes", lambda target: target.standings())

    def samples(self, label: str) -> object:
        return self._session.ask("Listing pictures", lambda target: target.history(label=label, samples=True))

    def picture(self, id: str) -> Response:
        jpeg = self._session.ask("Fetching a picture", lambda target: target.picture(id))
        return Response(status_code=204) if jpeg is None else Response(jpeg, media_type="image/jpeg")

    def review(self) -> object:
        return self._session.ask("Looking for mistakes", lambda target: target.review())

    def remove(self, ids: list[str]) -> object:
        return self._session.change("Removing", lambda target: target.remove(*ids))

    def relabel(self, label: str, ids: list[str]) -> object:
        return self._session.change("Moving", lambda target: target.relabel(label, *ids))

    def rename(self, old: str, new: str, join: bool = False) -> object:
        return self._session.change("Renaming", lambda target: target.rename(old, new, join=join))

    def forget(self, label: str) -> object:
        return self._session.change("Forgetting", lambda target: target.forget(label))

    def undo(self, dry_run: bool = False) -> object:
        return self._session.change("Undoing", lambda target: target.undo(dry_run=dry_run))

    def tune(self, strangers: Share | None = None) -> object:
        return self._session.change("Trying each strictness", lambda target: target.tune(strangers=strangers))

    def config(self, strictness: Share | None = None, keep_pictures: bool | None = None) -> object:
        given = {"strictness": strictness, "keep_pictures": keep_pictures}
        changes = {name: value for name, value in given.items() if value is not None}
        return self._session.change("Changing a setting", lambda target: target.config(**changes))

    def backup(self) -> Response:
        return download(lambda folder: write_backup(self._session, folder))


def write_backup(session: Session, folder: Path) -> Path:
    file, activity = folder / "backup.pelm", Activity("Making a backup")
    session.ask(activity, lambda target: target.backup(file, progress=activity.progress))
    return file


def download(write: Callable[[Path], Path]) -> Response:
    """Send the file that `write` makes in a scratch folder, and then delete the folder."""
    scratch = scratch_folder()
    try:
        file = write(Path(scratch.name))
    except BaseException:
        scratch.cleanup()
        raise
    return FileResponse(file, media_type="application/octet-stream", background=BackgroundTask(scratch.cleanup))


def _route(handler: Handler) -> Route:
    """Serve a handler at api/NAME. Its arguments are a JSON body, or the query if its `file` takes the body."""
    parameters = dict(inspect.signature(handler).parameters)
    is_upload = parameters.pop("file", None) is not None
    fields: list[Any] = [
        (name, one.annotation, msgspec.NODEFAULT if one.default is one.empty else one.default)
        for name, one in parameters.items()
    ]
    arguments_type = msgspec.defstruct("Arguments", fields)

    async def endpoint(request: Request) -> Response:
        try:
            if is_upload:
                given = msgspec.convert(dict(request.query_params), arguments_type, strict=False)
                arguments = {**msgspec.structs.asdict(given), "file": await _body(request, MAX_UPLOAD_BYTES)}
            else:
                given = msgspec.json.decode(await _body(request, MAX_JSON_BYTES), type=arguments_type)
                arguments = msgspec.structs.asdict(given)
        except (msgspec.MsgspecError, ClientDisconnect) as error:
            return Response(str(error), 400)
        except HTTPException as error:
            return Response(error.detail, error.status_code)
        try:
            result = await run_in_threadpool(handler, **arguments)
        except Exception as error:
            return _json({"failure": Failure.of(error)})
        return result if isinstance(result, Response) else _json({"result": result})

    return Route(f"/api/{handler.__name__}", endpoint, methods=["POST"])


async def _body(request: Request, most_bytes: int) -> bytes:
    too_large = HTTPException(413, f"The body is over the limit of {most_bytes:,} bytes.")
    if int(request.headers.get("content-length", 0)) > most_bytes:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > most_bytes:
            raise too_large
    return bytes(body)


def _json(value: object) -> Response:
    return Response(msgspec.json.encode(value), media_type="application/json")


def _static_files() -> list[Route]:
    """A Response is an ASGI app, so each file's is made once."""
    return [
        Route("/" if file.name == "index.html" else f"/{file.name}", Response(file.read_bytes(), media_type=media_type))
        for file in resources.files(__package__).joinpath("static").iterdir()
        if (media_type := _MEDIA_TYPES.get(Path(file.name).suffix))
    ]
