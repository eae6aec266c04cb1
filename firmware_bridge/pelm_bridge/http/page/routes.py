"""The page's files, and the routes that it needs beyond /api/v1. They are no part of the API, and may change.

A route is a method, served at /page/NAME, whose annotated parameters are checked against the request. No route takes
a path.
"""

import inspect
import time
from collections.abc import Callable, Iterable
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from pelm import Enrolment, Tuning
from pelm.engine.preview import DataPreview
from pelm.inputs.labels import clean_label
from pelm.inputs.samples import Sample
from pelm.operations import Permission
from pelm.results import Kind, Mark
from pelm_bridge.http.messages import (
    MAX_BODY_BYTES,
    SMALL_BODY_BYTES,
    Endpoint,
    json_response,
    read_body,
    read_json,
)
from pelm_bridge.http.page.frame_filter import FrameVerdict
from pelm_bridge.http.page.session import Session
from pelm_bridge.http.page.takes import Drop, Hold, Takes
from pelm_bridge.wire.errors import encodable, to_refusal

Handler: TypeAlias = Callable[..., object]
# Not `mimetypes`, which on Windows reads the registry, where .js is often text/plain: browsers refuse such a module.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class Page:
    """`exports` are the routes that only a host can serve, and that its `teach` command hands in."""

    def __init__(self, session: Session, exports: Iterable[Handler] = ()) -> None:
        self._session = session
        self._exports = list(exports)
        self._takes = Takes()

    def endpoints(self) -> list[Endpoint]:
        changes: list[Handler] = [self.check_label, self.begin_hold, self.begin_drop, self.add, self.cancel]
        changes += [self.finish, self.enroll_drop, self.read_drop, self.learn_drop, self.tune_on_drop]
        changes += [self.mark_picture, self.teach_regions, *self._exports]
        return [
            *_static_files(),
            _endpoint(self.state, Permission.ASK),
            *(_endpoint(handler, Permission.CHANGE) for handler in changes),
        ]

    def close(self) -> None:
        self._takes.close()

    def state(self, request: Request, fresh: bool = False) -> object:
        """Tell all that the page polls for."""
        status = self._session.look(fresh)
        allowed = status.allowed & request.state.allowed
        activities = [
            {
                "what": activity.what,
                "id": activity.id,
                "done": activity.done,
                "total": activity.total,
                "elapsed_s": time.monotonic() - activity.started,
                "is_cancelled": activity.cancelled.is_set(),
            }
            for activity in list(self._session.activities)
        ]
        return {
            "phase": status.phase,
            "summary": status.summary,
            "failure": status.error and encodable(str(to_refusal(status.error))),
            "name": self._session.name,
            "link": self._session.link,
            "allowed": [name.lower() for name, permission in Permission.__members__.items() if permission in allowed],
            "is_host": bool(self._exports),
            "max_upload_bytes": MAX_BODY_BYTES,
            "activities": activities,
        }

    def check_label(self, label: str) -> str:
        return clean_label(label)

    def begin_hold(self, label: str, kind: Kind, filter: bool = False, camera: int | None = None) -> str:
        return self._takes.keep(Hold(self._session, label, kind, filter, camera))

    def begin_drop(self, count: int) -> str:
        return self._takes.keep(Drop(self._session, count))

    def add(self, file: bytes, take: str, name: str) -> FrameVerdict:
        return self._takes[take].add(name, file)

    def cancel(self, id: str) -> None:
        self._session.cancel(id)
        self._takes.cancel(id)

    def finish(self, take: str) -> Enrolment | None:
        return self._takes.find(take, Hold).finish()

    def enroll_drop(self, take: str, label: str, kind: Kind) -> Enrolment:
        return self._takes.find(take, Drop).enroll(label, kind)

    def read_drop(self, take: str) -> DataPreview:
        return self._takes.find(take, Drop).read()

    def learn_drop(self, take: str) -> Enrolment:
        return self._takes.find(take, Drop).learn()

    def tune_on_drop(self, take: str, share: Annotated[float, msgspec.Meta(ge=0, le=1)] | None) -> Tuning:
        return self._takes.find(take, Drop).tune(share)

    def mark_picture(self, file: bytes, name: str, marks: list[Mark]) -> Enrolment:
        return self._session.call(lambda target: target.mark(Sample(name, file), marks))

    def teach_regions(self, file: bytes, name: str, labels: dict[str, str]) -> Enrolment:
        """Teach each of these regions its label, from one frame."""
        samples = [Sample(f"{name} ({region})", file, label, region=region) for region, label in labels.items()]
        return self._session.call(lambda target: target.learn(samples, strict=True))


def _endpoint(handler: Handler, permission: Permission) -> Endpoint:
    """The arguments are a JSON body. If a parameter named `file` takes the body, they are the query's `fields`."""
    parameters = inspect.signature(handler).parameters
    fields: list[Any] = [
        (name, parameter.annotation, msgspec.NODEFAULT if parameter.default is parameter.empty else parameter.default)
        for name, parameter in parameters.items()
        if name not in ("file", "request")
    ]
    arguments_type = msgspec.defstruct("Arguments", fields)

    async def serve(request: Request) -> Response:
        is_upload = "file" in parameters
        body = await read_body(request, MAX_BODY_BYTES if is_upload else SMALL_BODY_BYTES)
        given = read_json(request.query_params.get("fields", "").encode() if is_upload else body, arguments_type)
        offered = {**msgspec.structs.asdict(given), "file": body, "request": request}
        result = await run_in_threadpool(handler, **{name: offered[name] for name in parameters})
        return result if isinstance(result, Response) else json_response(result)

    return Endpoint(f"/page/{handler.__name__}", "POST", permission, serve)


def _static_files() -> list[Endpoint]:
    def endpoint(name: str, content: bytes, media_type: str) -> Endpoint:
        async def serve(_: Request) -> Response:
            return Response(content, media_type=media_type)

        return Endpoint("/" if name == "index.html" else f"/{name}", "GET", Permission.ASK, serve)

    return [
        endpoint(file.name, file.read_bytes(), media_type)
        for file in resources.files(__package__).joinpath("static").iterdir()
        if (media_type := _MEDIA_TYPES.get(Path(file.name).suffix))
    ]
