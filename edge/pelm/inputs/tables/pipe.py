"""Read rows of measurements from a pipe, each as soon as its line ends."""

from collections import deque
from collections.abc import Iterator
from typing import TextIO

from pelm.errors import InputError
from pelm.inputs.data_source import DataSource
from pelm.inputs.intake import Intake
from pelm.inputs.samples import Sample
from pelm.inputs.tables.columns import ColumnFinder
from pelm.inputs.tables.grid import Grid, find_grid
from pelm.inputs.tables.rows import RowReader, as_clause

_LONGEST_LINE = 4 * 2**20
_REMEMBERED_LINES = 16


def streamed_rows(name: str, stream: TextIO, source: DataSource, intake: Intake) -> Iterator[Sample]:
    """Yield each row as soon as its line ends."""
    pipe = _Pipe(name, source, intake)
    for number, line in enumerate(iter(lambda: stream.readline(_LONGEST_LINE), ""), 1):
        yield from pipe.take(number, line.replace("\0", "\ufffd"))
    yield from pipe.finish()


class _Pipe:
    """Finds the layout of a stream as its lines come. A line that is a note to every layout so far may show a new one.

    A row with words in it might be a board's boot text. So it counts at once only under a header or with the store's
    own names, and otherwise waits for a second row like it.
    """

    def __init__(self, name: str, source: DataSource, intake: Intake) -> None:
        self._name, self._source, self._intake = name, source, intake
        self._readers: list[RowReader] = []
        self._above: deque[str] = deque(maxlen=_REMEMBERED_LINES)
        self._doubtful: RowReader | None = None
        self._refused = 0

    def take(self, number: int, line: str) -> list[Sample]:
        """Return the samples that this line settles."""
        for reader in self._readers:
            if row := reader.row_in(number, line):
                self._above.clear()
                return [reader.sample(row)]
        if (doubtful := self._doubtful) and (row := doubtful.row_in(number, line)) and doubtful.fits(row):
            return [*self._adopt(doubtful), doubtful.sample(row)]
        self._above.append(line)
        grid = None
        try:
            grid = find_grid(self._name, self._above, number + 1 - len(self._above), by_last_row=True)
            if grid is None or grid.body[-1].line != number:
                return []
            finder = ColumnFinder(self._name, grid, grid.body.copy, self._source, self._intake.features)
            reader = RowReader(self._name, grid, finder.for_asking(self._intake.dim), self._source.decimal)
        except InputError as error:
            if grid is not None and not (_is_surely_data(grid) and 2 * len(grid.numeric) > grid.width):
                return []
            # Listening may have begun in the middle of a line, so this one is named and the next is tried.
            self._above.pop()
            self._refused += 1
            return [Sample(f"{self._name}:{number}", InputError(*as_clause(error)))]
        self._doubtful = reader
        # After several rows that were too long, one that is right may only have been cut short.
        is_sure = finder.knows_headings or (_is_surely_data(grid) and self._refused < 2)
        return self._adopt(reader) if is_sure else []

    def finish(self) -> list[Sample]:
        """Return a doubtful row, if the stream held nothing else."""
        if self._readers or self._refused:
            return []
        if self._doubtful is None:
            raise InputError(f"No row of {self._intake.dim} numbers came on {self._name}; check what is sent there.")
        return self._adopt(self._doubtful)

    def _adopt(self, reader: RowReader) -> list[Sample]:
        self._readers.append(reader)
        self._above.clear()
        self._doubtful = None
        return list(map(reader.sample, reader.grid.body))


def _is_surely_data(grid: Grid) -> bool:
    row = grid.usual
    has_words = row.prefix or row.names or any(cell[:1].isalpha() for cell in row.cells)
    is_headed = grid.is_header_sure and not row.names
    return bool(not has_words or is_headed or (len(grid.body) > 1 and grid.body[-2].line == grid.body[-1].line - 1))
