"""A stand-in for the kernel's side of gpiod. Settings and enums are the real gpiod's. tests/system has a real chip."""

import errno
import os
import queue
import types

import gpiod
from gpiod.line import Bias, Direction, Edge, Value

from pelm.watching import gpio


class Board:
    """One chip with the lines GPIO0 to GPIO7. Each electrical level that a line is driven to is added to a file."""

    def __init__(self, folder):
        self.folder, self.requests, self.label = folder, {}, "pinctrl-rp1"

    def install(self, monkeypatch):
        (self.folder / "gpiochip0").touch()
        monkeypatch.setattr(gpio, "CHIPS", str(self.folder / "gpiochip*"))
        monkeypatch.setattr(gpiod, "Chip", lambda path: Chip(self))
        monkeypatch.setattr(gpiod, "request_lines", self.request_lines)
        return self

    def request_lines(self, path, config, consumer):
        ((offset, settings),) = config.items()
        if offset in self.requests:
            raise OSError(errno.EBUSY, os.strerror(errno.EBUSY))
        self.requests[offset] = Request(self, offset, settings, consumer)
        return self.requests[offset]

    def levels(self, offset):
        """As text such as "010", with a dot for each release."""
        file = self.folder / f"line{offset}"
        return file.read_text() if file.exists() else ""

    def record(self, offset, level):
        if not self.levels(offset).endswith(level):
            with open(self.folder / f"line{offset}", "a") as file:
                file.write(level)

    def press(self, offset, to_ground=True):
        """Close a switch. Only a line that is pulled the other way sees an edge."""
        request = self.requests[offset]
        settings = request.settings
        if settings.direction is Direction.INPUT and settings.bias is (Bias.PULL_UP if to_ground else Bias.PULL_DOWN):
            edge = Edge.RISING if to_ground == settings.active_low else Edge.FALLING
            if settings.edge_detection in (edge, Edge.BOTH):
                request.edges.put(edge)


class Chip:
    def __init__(self, board):
        self._board = board

    def get_info(self):
        return types.SimpleNamespace(name="gpiochip0", label=self._board.label, num_lines=8)

    def get_line_info(self, offset):
        request = self._board.requests.get(offset)
        consumer = request.consumer if request else ""
        return types.SimpleNamespace(offset=offset, name=f"GPIO{offset}", used=bool(request), consumer=consumer)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass


class Request:
    def __init__(self, board, offset, settings, consumer):
        self._board, self._offset, self.settings, self.consumer = board, offset, settings, consumer
        self.edges, self._pending = queue.Queue(), []
        if settings.direction is Direction.OUTPUT:
            self.set_value(offset, settings.output_value)

    def set_value(self, offset, value):
        assert offset == self._offset and self.settings.direction is Direction.OUTPUT
        self._board.record(offset, "01"[(value is Value.ACTIVE) != self.settings.active_low])

    def wait_edge_events(self, timeout):
        try:
            self._pending = self._pending or [self.edges.get(timeout=timeout)]
        except queue.Empty:
            return False
        return True

    def read_edge_events(self):
        pending, self._pending = self._pending, []
        return pending

    def release(self):
        self._board.record(self._offset, ".")
        del self._board.requests[self._offset]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.release()
