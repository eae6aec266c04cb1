"""Boards as data, and sizes as people type them."""

from pelm_host.boards.profiles import Board, System, built_in_boards, find_board
from pelm_host.boards.sizes import format_size, parse_size

__all__ = ["Board", "System", "built_in_boards", "find_board", "format_size", "parse_size"]
