"""What a check reports, and what several checks need."""

import multiprocessing
import os
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

from pelm_host.deploy.device.systemd import GPIO_GROUP, GROUPS

T = TypeVar("T")
Status = Literal["ok", "skipped", "warning", "problem"]


@dataclass(frozen=True)
class Finding:
    check: str
    status: Status
    detail: str
    fix: str | None = None


def problem(check: str, sentence: object) -> Finding:
    """Make a finding from one of pelm's errors, which give the cause, a semicolon and the fix."""
    text = str(sentence).rstrip(".")
    # The cause may quote another's message in brackets, semicolons and all.
    depths = (text.count("(", 0, at) - text.count(")", 0, at) for at in range(len(text)))
    split = next((at for at, depth in enumerate(depths) if text.startswith("; ", at) and depth <= 0), len(text))
    return Finding(check, "problem", text[:split], text[split + 2 :] or None)


def in_own_process(function: Callable[[str], T], argument: str) -> T:
    """Call the function in a process of its own, so that a library that crashes raises BrokenProcessPool."""
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(function, argument).result()


def may_write(path: Path | str, user: str | None) -> bool:
    """Tell whether `user` may read and write the path, with the groups that the unit adds. None is the caller."""
    if user is None:
        return os.access(path, os.R_OK | os.W_OK)
    import grp
    import pwd

    try:
        account, facts = pwd.getpwnam(user), os.stat(path)
    except (KeyError, OSError):
        return False
    groups = {g.gr_gid for g in grp.getgrall() if g.gr_name in (*GROUPS, GPIO_GROUP)}
    groups |= set(os.getgrouplist(user, account.pw_gid))
    shift = 6 if facts.st_uid == account.pw_uid else 3 if facts.st_gid in groups else 0
    return facts.st_mode >> shift & 0o6 == 0o6
