"""Each route turns a request into one call, mostly of the target, and the result into JSON.

A refusal by the target is an answer like any other: 200, with `failure`. The statuses from 400 up are for requests
that the page would never make. No route takes a path: the page's own files are looked up in a table.
"""

import json
import time
from collections.abc import Callable
from dataclasses import asdict
from importlib import resources
from pathlib import Path

from starlette.background import BackgroundTask
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import Route

from pelm import DeviceCamera, limits
from pelm.inputs.labels import clean_label
from pelm.inputs.samples import Sample
from pelm_host.page import shipping
from pelm_host.page.desk import Desk, scratch_folder
from pelm_host.page.failures import failure_of
from pelm_host.page.fields import MAX_UPLOAD_BYTES, Fields, read_fields
from pelm_host.page.takes import Lesson, Takes, learn_archive

# Not `mimetypes`, which on Windows reads the registry, where .js is often text/plain: browsers refuse such a module.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_KINDS = ("thing", "background", "not_this")
_MAX_CAMERA = 999


class Routes:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._takes = Takes(desk)

    def table(self) -> list[Route]:
        uploads = [self.answer, self.add, self.learn_archive]
        seeing = [self.state, self.make, self.preview, self.answer_camera]
        teaching = [self.check_label, self.begin, self.finish, self.cancel, self.tune, self.config]
        looking = [self.standings, self.samples, self.picture, self.review]
        correcting = [self.remove, self.relabel, self.rename, self.forget, self.undo]
        leaving = [self.backup, self.model, self.boards]
        return [
            *_own_files(),
            *(_route(handler, is_upload=True) for handler in uploads),
            *(_route(handler, is_upload=False) for handler in (*seeing, *teaching, *looking, *correcting, *leaving)),
        ]

    def close(self) -> None:
        self._takes.close()

    # The target

    def state(self, _: Fields) -> object:
        sight = self._desk.look()
        return {
            **asdict(sight),
            "name": self._desk.name,
            "is_port": self._desk.is_port,
            "max_upload_bytes": MAX_UPLOAD_BYTES,
            "activities": [
                {**asdict(activity), "elapsed_s": time.monotonic() - activity.started}
                for activity in self._desk.activities()
            ],
        }

    def make(self, asked: Fields) -> None:
        self._desk.make(asked.text_or_none("preset"))

    # Seeing and answering

    def preview(self, asked: Fields) -> Response:
        camera, side = asked.whole("camera", 0, _MAX_CAMERA), asked.whole("side", 64, 1280)
        jpeg = self._desk.ask("Fetching the camera's picture", lambda target: target.preview(camera, side=side))
        return Response(jpeg, media_type="image/jpeg")

    def answer(self, asked: Fields) -> object:
        sample, top = Sample(asked.text("name"), asked.upload), asked.whole("top", 1, limits.MAX_CLASSES)
        return self._desk.ask("Sending a picture to answer", lambda target: target.predict(sample, top=top)[0])

    def answer_camera(self, asked: Fields) -> object:
        camera = DeviceCamera(asked.whole("camera", 0, _MAX_CAMERA))
        top, crop = asked.whole("top", 1, limits.MAX_CLASSES), asked.crop()
        return self._desk.ask("Answering", lambda target: target.predict(camera, top=top, crop=crop)[0])

    # Teaching

    def check_label(self, asked: Fields) -> str:
        return clean_label(asked.text("label"))

    def begin(self, asked: Fields) -> str:
        camera = asked.whole("camera", 0, _MAX_CAMERA) if asked.has("camera") else None
        label, kind = asked.text_or_none("label"), asked.choice("kind", _KINDS)
        return self._takes.begin(Lesson(label, kind, asked.flag("sift"), camera, asked.crop()))

    def add(self, asked: Fields) -> str:
        return self._takes.find(asked.text("take")).add(asked.text("name"), asked.upload, asked.text_or_none("label"))

    def finish(self, asked: Fields) -> object:
        return self._takes.finish(asked.text("take"))

    def cancel(self, asked: Fields) -> None:
        self._takes.cancel(asked.text("take"))

    def learn_archive(self, asked: Fields) -> object:
        return learn_archive(self._desk, asked.text("name"), asked.upload)

    # Looking through and correcting

    def standings(self, _: Fields) -> object:
        return self._desk.ask("Comparing the classes", lambda target: target.standings())

    def samples(self, asked: Fields) -> object:
        label = asked.text("label")
        return self._desk.ask("Listing pictures", lambda target: target.history(label=label, samples=True))

    def picture(self, asked: Fields) -> Response:
        sample_id = asked.text("id")
        jpeg = self._desk.ask("Fetching a picture", lambda target: target.picture(sample_id))
        return Response(status_code=204) if jpeg is None else Response(jpeg, media_type="image/jpeg")

    def review(self, _: Fields) -> object:
        return self._desk.ask("Looking for mistakes", lambda target: target.review())

    def remove(self, asked: Fields) -> object:
        ids = asked.texts("ids")
        return self._desk.change("Removing", lambda target: target.remove(*ids))

    def relabel(self, asked: Fields) -> object:
        label, ids = asked.text("label"), asked.texts("ids")
        return self._desk.change("Moving", lambda target: target.relabel(label, *ids))

    def rename(self, asked: Fields) -> object:
        old, new, join = asked.text("old"), asked.text("new"), asked.flag("join")
        return self._desk.change("Renaming", lambda target: target.rename(old, new, join=join))

    def forget(self, asked: Fields) -> object:
        label = asked.text("label")
        return self._desk.change("Forgetting", lambda target: target.forget(label))

    def undo(self, asked: Fields) -> object:
        dry_run = asked.flag("dry_run")
        return self._desk.change("Undoing", lambda target: target.undo(dry_run=dry_run))

    # Strictness

    def tune(self, asked: Fields) -> object:
        strangers = asked.share("strangers") if asked.has("strangers") else None
        return self._desk.change("Trying each strictness", lambda target: target.tune(strangers=strangers))

    def config(self, asked: Fields) -> object:
        changes: dict[str, object] = {}
        if asked.has("strictness"):
            changes["strictness"] = asked.share("strictness")
        if asked.has("keep_pictures"):
            changes["keep_pictures"] = asked.flag("keep_pictures")
        return self._desk.change("Changing a setting", lambda target: target.config(**changes))

    # Taking it away

    def backup(self, _: Fields) -> Response:
        return _download(lambda folder: shipping.write_backup(self._desk, folder))

    def model(self, asked: Fields) -> Response:
        format = asked.choice("format", shipping.MODEL_FORMATS)
        return _download(lambda folder: shipping.write_model(self._desk, folder, format))

    def boards(self, _: Fields) -> object:
        return shipping.fit_boards(self._desk)


def _route(handler: Callable[[Fields], object], is_upload: bool) -> Route:
    """A POST to api/ and the handler's name. The handler runs on a thread, since the target's calls block."""

    async def endpoint(request: Request) -> Response:
        try:
            result = await run_in_threadpool(handler, await read_fields(request, is_upload))
        except HTTPException as error:
            return PlainTextResponse(error.detail, error.status_code)
        except ClientDisconnect:
            return Response(status_code=400)
        except Exception as error:
            return _json({"failure": failure_of(error)})
        return result if isinstance(result, Response) else _json({"result": result})

    return Route(f"/api/{handler.__name__}", endpoint, methods=["POST"])


def _json(value: object) -> Response:
    return Response(json.dumps(value, default=asdict, allow_nan=False), media_type="application/json")


def _download(write: Callable[[Path], Path]) -> Response:
    scratch = scratch_folder()
    try:
        file = write(Path(scratch.name))
    except BaseException:
        scratch.cleanup()
        raise
    return FileResponse(file, media_type="application/octet-stream", background=BackgroundTask(scratch.cleanup))


def _own_files() -> list[Route]:
    routes = []
    for file in resources.files(__package__).joinpath("static").iterdir():
        if media_type := _MEDIA_TYPES.get(Path(file.name).suffix):
            path = "/" if file.name == "index.html" else f"/{file.name}"
            routes.append(Route(path, _constant(file.read_bytes(), media_type)))
    return routes


def _constant(content: bytes, media_type: str) -> Callable[[Request], object]:
    async def endpoint(_: Request) -> Response:
        return Response(content, media_type=media_type)

    return endpoint
