"""Results go to stdout; messages, questions and progress to stderr. Users' text is never markup."""

import dataclasses
import json
import re
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import typer


def printable(text: str) -> str:
    """With control characters escaped, so that a file's name cannot drive the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: f"\\x{ord(match[0]):02x}", text)


def show(line: str = "") -> None:
    print(printable(line), flush=True)


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        say(f"warning: {warning}")


def show_json(result: Any, **more: Any) -> None:
    """A dataclass or a dict, on one line."""
    fields = result if isinstance(result, dict) else dataclasses.asdict(result)
    print(json.dumps({**fields, **more}, allow_nan=False), flush=True)


def _columns(text: str) -> int:
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def show_table(rows: Sequence[Sequence[object]], align: str = "") -> None:
    """`align` has < or > for each column; the default is left."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(_columns, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        pads = [" " * (width - _columns(cell)) for cell, width in zip(row, widths, strict=True)]
        show(
            "  ".join(
                pads[i] + cell if align[i : i + 1] == ">" else cell + pads[i] for i, cell in enumerate(row)
            ).rstrip()
        )


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{100 * fraction:.1f}%"


def confirm(question: str, yes: bool) -> None:
    """Ask, on a terminal only."""
    if not yes and sys.stdin and sys.stdin.isatty() and not typer.confirm(printable(question), err=True):
        say("Nothing was changed.")
        raise typer.Exit(1)


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[int, int | None], None]]:
    """A function to call with (done, total). It draws only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
    )
    console = Console(stderr=True, markup=False, emoji=False, highlight=False)
    with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(printable(description), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
