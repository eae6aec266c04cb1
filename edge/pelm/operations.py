"""The table of plain operations: those that take a few values and return one result.

Each method of `Operations` is a row. Its decorator gives the number on the serial line and the type of the result, its
signature gives the arguments, and its body says which permission a caller needs for them. `Learner` overrides each
method to do the work. `Client`, the device's server and the HTTP API are all driven by the rows, so a new operation
needs no code in any of them.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Flag
from functools import cached_property, partial, wraps
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, get_args

from pelm import results
from pelm.errors import InputError

if TYPE_CHECKING:
    from typing_extensions import TypeForm

P = ParamSpec("P")
R = TypeVar("R")


class Permission(Flag):
    """What a device must allow. On a device that has a key, everything but ASK needs the key too."""

    ASK = 0
    PRIVATE = 1
    """To read the names of the files that were taught."""
    CHANGE = 2
    SHARE = 4
    """To take embeddings or kept pictures, or to discard them wholesale."""
    CAMERA = 8
    """To see what a camera sees."""


@dataclass(frozen=True)
class Operation:
    row: Callable[..., Permission]
    number: int
    returns: Any
    is_query: bool
    """Whether it never changes the store."""
    reply: str | tuple[str, ...]
    """On the line, the key that holds the result, or the result's fields that are the reply's keys."""
    is_quick: bool
    """Whether a device answers it at once, even during an enrolment."""

    @property
    def name(self) -> str:
        return self.row.__name__

    @cached_property
    def arguments(self) -> Any:
        """A msgspec struct with a field for each parameter. `*ids` is a list, and `**changes` the map `set`."""
        import msgspec

        fields: list[Any] = []
        for parameter in self._parameters:
            if parameter.kind is parameter.VAR_POSITIONAL:
                fields.append((parameter.name, list.__class_getitem__(parameter.annotation)))
            elif parameter.kind is parameter.VAR_KEYWORD:
                kind = dict.__class_getitem__((str, parameter.annotation))
                fields.append((parameter.name, kind, msgspec.field(name="set", default_factory=dict)))
            else:
                # On the line a null counts as absent, so what may be None may also be left out.
                absent = None if type(None) in get_args(parameter.annotation) else msgspec.NODEFAULT
                default = absent if parameter.default is parameter.empty else parameter.default
                fields.append((parameter.name, parameter.annotation, default))
        name = f"{self.name.title().replace('_', '')}Arguments"
        return msgspec.defstruct(name, fields, kw_only=True, forbid_unknown_fields=True, omit_defaults=True)

    def permission(self, arguments: Any) -> Permission:
        permission: Permission = self._apply(partial(self.row, None), arguments)
        return permission

    def call(self, target: object, arguments: Any, **extras: Any) -> Any:
        """Do it on `target`. Each of the `extras`, such as `progress`, is passed only if the method takes it."""
        method = getattr(target, self.name)
        named = inspect.signature(method).parameters
        return self._apply(partial(method, **{key: extras[key] for key in extras if key in named}), arguments)

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.row).parameters.values())[1:]

    def _apply(self, function: Callable[..., Any], arguments: Any) -> Any:
        positional: list[Any] = []
        keywords: dict[str, Any] = {}
        for parameter in self._parameters:
            value = getattr(arguments, parameter.name)
            if parameter.kind is parameter.VAR_KEYWORD:
                if reserved := value.keys() & {"self", "request_id", *keywords}:
                    raise InputError(f"There is no setting {min(reserved)!r}; `pelm config` lists them.")
                keywords |= value
            elif parameter.kind is parameter.KEYWORD_ONLY:
                keywords[parameter.name] = value
            else:
                positional += value if parameter.kind is parameter.VAR_POSITIONAL else [value]
        return function(*positional, **keywords)


OPERATIONS: dict[str, Operation] = {}


def operation(
    number: int,
    returns: "TypeForm[R]",
    reply: str | tuple[str, ...] = "result",
    *,
    query: bool = False,
    quick: bool = False,
) -> Callable[[Callable[P, Permission]], Callable[P, R]]:
    """Add a row to the table, and turn it into a method that hands its arguments to `_perform`."""

    def add(row: Callable[P, Permission]) -> Callable[P, R]:
        entry = OPERATIONS[row.__name__] = Operation(row, number, returns, query, reply, quick)
        signature = inspect.signature(row)

        @wraps(row)
        def method(*positional: Any, **keywords: Any) -> Any:
            bound = signature.bind(*positional, **keywords)
            bound.apply_defaults()
            return bound.arguments.pop("self")._perform(entry, bound.arguments)

        return method

    return add


class Operations:
    def _perform(self, operation: Operation, arguments: Mapping[str, Any]) -> Any:
        """Do an operation whose method is not overridden. `Client` sends it to its device."""
        raise NotImplementedError(f"{type(self).__name__} has no method {operation.name}.")

    # Seeing into a store

    @operation(8, dict[str, int], query=True)
    def classes(self) -> Permission:
        """Each label with its count of samples. Backgrounds and "not this" classes are left out."""
        return Permission.ASK

    @operation(20, results.Summary, "summary", query=True, quick=True)
    def summary(self) -> Permission:
        """The classes and settings, with a revision that is new after every change."""
        return Permission.ASK

    @operation(9, results.Info, "info", query=True)
    def info(self) -> Permission:
        """A full description of the store, with the digest of its sums."""
        return Permission.ASK

    @operation(22, list[results.EnrolmentRecord], "enrolments", query=True)
    def history(self, *, label: str | None = None, samples: bool = False) -> Permission:
        """The enrolments, newest first."""
        return Permission.PRIVATE if samples else Permission.ASK

    @operation(23, list[results.Suspect], "suspects", query=True)
    def review(self) -> Permission:
        """The samples that look wrong, worst first."""
        return Permission.PRIVATE

    @operation(24, list[results.Standing], "standings", query=True)
    def standings(self) -> Permission:
        """How well each class stands apart from the others."""
        return Permission.ASK

    @operation(25, bytes | None, "image", query=True, quick=True)
    def picture(self, id: str) -> Permission:
        """A sample's kept JPEG, if it has one."""
        return Permission.SHARE

    @operation(21, bytes, "image", query=True, quick=True)
    def preview(self, camera: int = 0, *, side: int = 320, quality: int = 70) -> Permission:
        """A JPEG of a camera's whole frame, at most `side` pixels each way."""
        return Permission.CAMERA

    # Correcting it

    @operation(11, results.Removal, ("removed", "residue"))
    def undo(self, *, dry_run: bool = False, token: str | None = None) -> Permission:
        """Take back the last change that was made on this device. A dry run's `token` holds it to what that showed."""
        return Permission.PRIVATE if dry_run else Permission.CHANGE

    @operation(26, results.Removal, ("removed", "residue"))
    def remove(self, *ids: str, dry_run: bool = False, token: str | None = None) -> Permission:
        """Remove enrolments or single samples, by their ids."""
        return Permission.PRIVATE if dry_run else Permission.CHANGE

    @operation(27, results.Relabelling, ("moved", "warnings"))
    def relabel(self, label: str, *ids: str) -> Permission:
        """Move enrolments or single samples to a class, which may be new."""
        return Permission.CHANGE

    @operation(13, tuple[str, ...], "warnings")
    def rename(self, old: str, new: str, *, join: bool = False) -> Permission:
        """Rename a class, or with `join` make it one with another. Returns any warnings."""
        return Permission.CHANGE

    @operation(12, results.Removal, ("removed", "residue"))
    def forget(self, label: str, *, dry_run: bool = False, token: str | None = None) -> Permission:
        """Remove a class with all its samples."""
        return Permission.PRIVATE if dry_run else Permission.CHANGE

    # Regions and the inbox

    @operation(32, list[results.Region], "regions", query=True, quick=True)
    def regions(self) -> Permission:
        """The named parts of the cameras' views."""
        return Permission.ASK

    @operation(33, results.Region, "region")
    def set_region(
        self, name: str, box: str | Sequence[float], *, kind: str | None = None, camera: int | None = None
    ) -> Permission:
        """Add or move a region, whose box is x, y, w, h. A new one is its own kind, on camera 0, unless told."""
        return Permission.CHANGE

    @operation(34, None)
    def remove_region(self, name: str) -> Permission:
        """Remove a region. What was taught through it stays."""
        return Permission.CHANGE

    @operation(35, None)
    def set_square(self, camera: int | str, box: str | Sequence[float] | None) -> Permission:
        """Set or clear the part of a camera's view, or of the `browser`'s, in which the page teaches."""
        return Permission.CHANGE

    @operation(36, list[results.InboxFrame], "frames", query=True)
    def inbox(self) -> Permission:
        """The frames that a watch was unsure of, newest first."""
        return Permission.PRIVATE

    @operation(37, bytes, "image", query=True, quick=True)
    def inbox_picture(self, id: str) -> Permission:
        """The JPEG of a frame in the inbox."""
        return Permission.SHARE

    @operation(38, int, "dismissed")
    def dismiss(self, *ids: str) -> Permission:
        """Delete frames from the inbox. Returns how many."""
        return Permission.CHANGE

    @operation(39, results.Enrolment, "enrolment")
    def teach_inbox(self, label: str, *ids: str, background: bool = False, not_this: bool = False) -> Permission:
        """Teach frames of the inbox, and take them out of it. A region's frames teach its kind."""
        return Permission.CHANGE

    # Looking after it

    @operation(14, dict[str, Any], "settings")
    def config(self, **changes: str | int | float | bool) -> Permission:
        """Change any settings that are given, and return them all."""
        # A lower `keep` discards embeddings for good, which only a peer that could back them up may do.
        if "keep" in changes:
            return Permission.CHANGE | Permission.SHARE
        return Permission.CHANGE if changes else Permission.ASK

    @operation(28, results.Tuning, "tuning")
    def tune(self, *, strangers: float | None = None, known: float | None = None) -> Permission:
        """What each strictness costs, judged by the kept embeddings. A share of `known` things sets it."""
        return Permission.ASK if (strangers, known) == (None, None) else Permission.CHANGE

    @operation(50, None)
    def fix_scale(self, side: int) -> Permission:
        """Fix the size at which an empty find store sees pictures. Its first teaching does this."""
        return Permission.CHANGE

    @operation(51, list[results.Mark], "marks", query=True)
    def marks(self, id: str) -> Permission:
        """The marks of a picture in a find store."""
        return Permission.PRIVATE

    @operation(52, results.Enrolment, "enrolment")
    def set_marks(self, id: str, marks: list[results.Mark]) -> Permission:
        """Make these the only marks of a picture that a find store holds."""
        return Permission.CHANGE

    @operation(15, results.CheckReport, "report")
    def check(self, *, repair: bool = False) -> Permission:
        """Verify every checksum. `repair` mends what the rest of the store proves."""
        return Permission.CHANGE if repair else Permission.ASK

    @operation(10, results.Solved, ("solved", "kept"))
    def solve(self) -> Permission:
        """Solve now, so that the next answer is quick, and write the solution."""
        return Permission.ASK
