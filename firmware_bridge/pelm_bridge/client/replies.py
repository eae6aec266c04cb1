"""A reply's maps → pelm's results. A newer device may give more fields than this pelm knows, and an older fewer."""

import dataclasses
import hashlib
from typing import Any, TypeVar

from pelm.results import EnrolmentRecord, Info, SampleRecord, Summary, TradeOff, Tuning
from pelm_bridge.wire.messages import Map

Result = TypeVar("Result")


def result(kind: type[Result], values: Map, **instead: Any) -> Result:
    names = {field.name for field in dataclasses.fields(kind)}  # type: ignore[arg-type]
    known = {key: tuple(value) if isinstance(value, list) else value for key, value in values.items() if key in names}
    return kind(**known | instead)


def enrolment_record(values: Map) -> EnrolmentRecord:
    if values.get("samples") is None:
        return result(EnrolmentRecord, values)
    return result(EnrolmentRecord, values, samples=tuple(result(SampleRecord, one) for one in values["samples"]))


def tuning(values: Map) -> Tuning:
    return result(Tuning, values, curve=tuple(result(TradeOff, point) for point in values["curve"]))


def summary_from(info: Info, cameras: list[int]) -> Summary:
    """For a device that has no `summary`."""
    revision = hashlib.sha256(f"{info.digest} {info.strictness} {info.keep}".encode()).hexdigest()[:16]
    return result(Summary, vars(info), revision=revision, keeps_pictures=False, cameras=tuple(cameras))
