"""/api/v1: a route for each row of the table of operations, and those that carry pictures."""

import hashlib
import threading
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Protocol, TypeVar

import msgspec
import numpy as np
from msgspec import Meta
from starlette.concurrency import run_in_threadpool
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request
from starlette.responses import Response

from pelm import DeviceCamera, Target, limits
from pelm.errors import InputError
from pelm.inputs.samples import Sample, refusal
from pelm.operations import OPERATIONS, Operation, Permission
from pelm.results import Enrolment, Mark, Prediction
from pelm_bridge.http.messages import (
    SMALL_BODY_BYTES,
    Endpoint,
    json_response,
    read_arguments,
    read_body,
    read_json,
)
from pelm_bridge.http.openapi import Described
from pelm_bridge.server.service import Service, Slots
from pelm_bridge.wire import pictures
from pelm_bridge.wire.numbers import MAX_FILMING_MS, MAX_FRAMES, MAX_NAME_BYTES, MAX_SAMPLES

R = TypeVar("R")
PREFIX = "/api/v1"


class WithTarget(Protocol):
    """Calls a function with the target, which may have to be opened first."""

    def __call__(self, work: Callable[[Target], R], /) -> R: ...


class Seeing(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    camera: Annotated[int, Meta(ge=0, le=999, description="Use this camera of the device's, and no body.")] | None = (
        None
    )
    crop: Annotated[str, Meta(description="Look only at X,Y,W,H, in fractions of the picture.")] | None = None
    name: Annotated[str, Meta(max_length=MAX_NAME_BYTES, description="What to call the picture.")] = "picture"


class PredictQuery(Seeing):
    top: Annotated[int, Meta(ge=1, le=limits.MAX_CLASSES, description="How many labels to rank.")] = 1
    views: Annotated[int, Meta(ge=1, le=MAX_SAMPLES, description="Give one answer for so many pictures.")] = 1
    heat: Annotated[bool, Meta(description="Add a heat map, from a store that inspects or finds.")] = False
    region: Annotated[list[str], Meta(description="The regions to answer. Default: all that the store has.")] = []


class EnrollQuery(Seeing, kw_only=True):
    label: str
    region: Annotated[str, Meta(description="Teach only this region of each picture.")] | None = None
    background: Annotated[bool, Meta(description='The class means "nothing there".')] = False
    not_this: Annotated[bool, Meta(description="The class is answered as unknown.")] = False
    mirror: Annotated[bool, Meta(description="Also teach each picture flipped left to right.")] = False
    count: Annotated[int, Meta(ge=1, le=MAX_FRAMES, description="Frames to take from a camera.")] = 20
    interval: Annotated[float, Meta(ge=0, le=60, description="Seconds between those frames.")] = 0.2


class SampleList(msgspec.Struct, forbid_unknown_fields=True):
    """Pictures in base64, or the vectors that a store of measurements takes."""

    images: Annotated[list[bytes], Meta(max_length=MAX_SAMPLES)] = []
    vectors: Annotated[list[list[float]], Meta(max_length=MAX_SAMPLES)] = []


class MarkedPicture(msgspec.Struct, forbid_unknown_fields=True):
    """A picture in base64, and all the things in it."""

    image: bytes
    marks: list[Mark]
    name: Annotated[str, Meta(max_length=MAX_NAME_BYTES)] = "picture"


class Api:
    """`service` is that of `pelm serve`, which logs each change. `pelm teach` has none."""

    def __init__(self, with_target: WithTarget, service: Service | None, stopping: threading.Event) -> None:
        self._with_target, self._service, self._stopping = with_target, service, stopping
        self._slots = Slots() if service is None else service.slots

    def routes(self) -> list[Described]:
        predict = Endpoint(f"{PREFIX}/predict", "POST", Permission.ASK, self.predict)
        enroll = Endpoint(f"{PREFIX}/enroll", "POST", Permission.CHANGE, self.enroll)
        mark = Endpoint(f"{PREFIX}/mark", "POST", Permission.CHANGE, self.mark)
        routes = [
            Described(predict, self.predict.__doc__, list[Prediction], PredictQuery, SampleList, takes_pictures=True),
            Described(enroll, self.enroll.__doc__, Enrolment, EnrollQuery, SampleList, takes_pictures=True),
            Described(mark, self.mark.__doc__, Enrolment, body=MarkedPicture),
        ]
        for operation in OPERATIONS.values():
            post = Endpoint(f"{PREFIX}/{operation.name}", "POST", Permission.ASK, partial(self._plain, operation))
            describe = partial(Described, description=operation.row.__doc__, returns=operation.returns)
            if operation.is_query:
                routes.append(describe(post._replace(method="GET"), query=operation.arguments))
            routes.append(describe(post, body=operation.arguments))
        return routes

    async def predict(self, request: Request) -> Response:
        """Recognise the pictures or vectors in the body, or what a camera sees."""
        query = read_arguments(request, PredictQuery)
        samples = await _read_samples(request, query)
        images = samples if query.camera is None else DeviceCamera(query.camera, query.views)

        def work(target: Target) -> list[Prediction]:
            with self._slots.taken(query.camera is not None):
                return target.predict(
                    images,
                    top=query.top,
                    views=query.views,
                    crop=query.crop,
                    region=query.region or None,
                    heat=query.heat,
                )

        return json_response(await run_in_threadpool(self._with_target, work))

    async def enroll(self, request: Request) -> Response:
        """Teach the pictures or vectors in the body, or what a camera sees. If one is bad, none is learned."""
        query = read_arguments(request, EnrollQuery)
        samples = await _read_samples(request, query)
        if query.camera is not None and (query.count - 1) * query.interval > MAX_FILMING_MS / 1000:
            raise InputError(f"A request may film for {MAX_FILMING_MS // 1000} s at most; lower `count` or `interval`.")

        def work(target: Target) -> Enrolment:
            options = {key: getattr(query, key) for key in ("background", "not_this", "region", "mirror", "crop")}
            options |= {"feedback": True, "cancel": self._stopping, "request_id": _request_id(request)}
            images = samples if query.camera is None else DeviceCamera(query.camera, query.count, query.interval)
            with self._slots.taken(query.camera is not None):
                return target.enroll(query.label, images, **options)

        return await self._teach(work)

    async def mark(self, request: Request) -> Response:
        """Teach a find store one picture, and make these its only marks."""
        given = read_json(await read_body(request), MarkedPicture)
        picture = _decodable(Sample(given.name, given.image))

        def work(target: Target) -> Enrolment:
            with self._slots.taken():
                return target.mark(picture, given.marks)

        return await self._teach(work)

    async def _teach(self, work: Callable[[Target], Enrolment]) -> Response:
        result = await run_in_threadpool(self._with_target, work)
        if self._service is not None:
            self._service.enrolled(result)
        return json_response(result)

    async def _plain(self, operation: Operation, request: Request) -> Response:
        body = await read_body(request, SMALL_BODY_BYTES)
        arguments = read_arguments(request, operation.arguments, read_json(body or b"{}", dict[str, Any]))
        request.state.caller.need(operation.permission(arguments))
        extras = {"request_id": _request_id(request)}
        if self._service is not None:
            result = await run_in_threadpool(self._service.perform, operation, arguments, **extras)
        else:
            result = await run_in_threadpool(self._with_target, partial(operation.call, arguments=arguments, **extras))
        if isinstance(result, bytes):
            return Response(result, media_type="image/jpeg")
        return Response(status_code=204) if result is None else json_response(result)


def _request_id(request: Request) -> bytes | None:
    """A change that is sent again with the same `Idempotency-Key` acts once."""
    given = request.headers.get("idempotency-key")
    return hashlib.sha256(given.encode()).digest() if given else None


async def _read_samples(request: Request, query: Seeing) -> list[Sample]:
    """A body is one picture's file, a form of several, or JSON. Whatever it holds, it never names a path."""
    body, kind = await read_body(request), request.headers.get("content-type", "").lower()
    if kind.startswith("multipart/form-data"):
        samples = await _read_form(request, body, query.name)
    elif kind.startswith("application/json") and body:
        given = read_json(body, SampleList)
        sources: list[Any] = [*given.images, *map(np.array, given.vectors)]
        samples = [Sample(f"{query.name} {number}", source) for number, source in enumerate(sources, 1)]
    else:
        samples = [Sample(query.name, body)] if body else []
    if bool(samples) == (query.camera is not None):
        raise InputError("Give either a picture as the body, as with `curl --data-binary @FILE`, or `camera`.")
    return list(map(_decodable, samples))


def _decodable(sample: Sample) -> Sample:
    if isinstance(sample.source, bytes) and (clause := pictures.upload_objection(sample.source)):
        raise refusal(sample, clause)
    return sample


async def _read_form(request: Request, body: bytes, unnamed: str) -> list[Sample]:
    async def stream() -> Any:
        yield body

    try:
        form = await MultiPartParser(request.headers, stream(), max_files=MAX_SAMPLES, max_fields=0).parse()
    except (MultiPartException, ValueError) as error:
        raise InputError(
            f"The form cannot be read ({error}); it may hold only files, as in `curl -F f=@FILE`."
        ) from None
    try:
        files = [file for _, file in form.multi_items() if not isinstance(file, str)]
        return [Sample((file.filename or unnamed)[-MAX_NAME_BYTES:], await file.read()) for file in files]
    finally:
        await form.close()
