"""Results go to stdout; messages, questions and progress to stderr. Users' text is never markup."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import typer

from pelm.errors import Argument, PelmError
from pelm.redaction import mask_passwords
from pelm.results import as_json

spelling: ContextVar[Callable[[Argument], str]] = ContextVar("spelling", default=str)
"""How the running command's user would type an argument that an error names."""
_LISTED_CLASSES = 8


def printable(text: str) -> str:
    """Escape control characters, so that a file's name cannot drive the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: f"\\x{ord(match[0]):02x}", text)


def show(line: str = "") -> None:
    print(printable(line), flush=True)


def say(message: str) -> None:
    print(printable(mask_passwords(message)), file=sys.stderr, flush=True)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        say(f"warning: {warning}")


def show_json(result: Any, **more: Any) -> None:
    """Print a dataclass or a dict as one line of JSON."""
    print(json.dumps({**as_json(result), **more}, allow_nan=False), flush=True)


def show_table(rows: Sequence[Sequence[object]], align: str = "") -> None:
    """`align` has < or > for each column; the default is left. No cell is wrapped or cut, so each can be copied."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    if not rows:
        return
    columns = [Column(justify="right" if side == ">" else "left") for side in align.ljust(len(rows[0]))[: len(rows[0])]]
    table = Table.grid(*columns, padding=(0, 2))
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    for line in Console(width=sys.maxsize).render_lines(table, pad=False):
        show("".join(segment.text for segment in line).rstrip())


def sentence(error: Exception) -> str:
    """Return a sentence with the cause and the fix of any failure."""
    if isinstance(error, PelmError):
        return error.spelled(spelling.get())
    if isinstance(error, MemoryError):
        return "There is not enough memory; `pelm budget` shows what fits."
    if isinstance(error, ModuleNotFoundError):
        return (
            f"This needs {error.name}, which is not installed. `pelm deploy` leaves a host's tools off a board, so "
            "run the command on your computer; there, `pip install .` in pelm's folder installs what is missing."
        )
    if isinstance(error, OSError):
        return f"{error.filename or 'The system'}: {error.strerror or error}; check the path, permissions and space."
    return f"This is a bug in pelm ({type(error).__name__}: {error}); please report it, run with PELM_TRACEBACK=1."


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def counts(samples: Mapping[str, int]) -> str:
    """Samples by label, as "3 samples of 'mug'" or "5 samples: 3 of 'mug', 2 of 'cup'"."""
    total = plural(sum(samples.values()), "sample")
    if len(samples) <= 1:
        return "".join([total, *(f" of {label!r}" for label in samples)])
    largest_first = sorted(samples.items(), key=lambda item: -item[1])
    listed = ", ".join(f"{count:,} of {label!r}" for label, count in largest_first[:_LISTED_CLASSES])
    rest = len(samples) - _LISTED_CLASSES
    return f"{total}: {listed}" + (f", and those of {plural(rest, 'more class')}" if rest > 0 else "")


def percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{100 * fraction:.1f}%"


def on_terminal() -> bool:
    """Whether there is somebody to ask."""
    return bool(sys.stdin and sys.stdin.isatty())


def will_ask(yes: bool) -> bool:
    """Tell whether `confirm` would ask, so that a question that is costly to prepare can be skipped."""
    return not yes and on_terminal()


def confirm(question: str, yes: bool) -> None:
    """Ask, on a terminal only."""
    if will_ask(yes) and not typer.confirm(printable(question), err=True):
        say("Nothing was changed.")
        raise typer.Exit(1)


@contextmanager
def progress_bar(description: str, in_bytes: bool = False) -> Iterator[Callable[[int, int | None], None]]:
    """A function to call with (done, total). It draws only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(binary_units=True) if in_bytes else progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
    )
    console = Console(stderr=True, markup=False, emoji=False, highlight=False)
    with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(printable(description), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
