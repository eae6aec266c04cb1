"""A fixed sequence of changes, each of which gives a new digest, and a launcher of processes that make them."""

import itertools
import os
import signal
import subprocess
import sys
import time
from functools import cache

from pelm import Learner
from tests.edge.stores import reference_digest
from tests.helpers import ROOT, clusters


def _step(number):
    """Each round of six enrols three classes, undoes the last, renames one and forgets one."""
    a, b, c, d = (f"{letter}{number // 6}" for letter in "abcd")
    x = clusters(5, seed=number)[0]
    return [("enroll", a, x), ("enroll", b, x), ("enroll", c, x), ("undo",), ("rename", a, d), ("forget", b)][
        number % 6
    ]


@cache
def digest_after(count):
    classes = {}
    for method, *arguments in map(_step, range(count)):
        if method == "enroll":
            classes[arguments[0]] = arguments[1]
        elif method == "rename":
            classes[arguments[1]] = classes.pop(arguments[0])
        else:
            classes.pop(arguments[0]) if method == "forget" else classes.popitem()
    return reference_digest([(x, label) for label, vectors in classes.items() for x in vectors])


class Writer:
    """A process that changes a store as fast as it can, and reports each step that was acknowledged."""

    def __init__(self):
        command = [sys.executable, "-m", "tests.edge.busy_writer"]
        self.launcher = subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def run_and_kill(self, folder, first, rng):
        """Returns the number of steps that are known to be done."""
        print(first, folder, file=self.launcher.stdin, flush=True)
        pid = int(self.launcher.stdout.readline())
        for _ in range(rng.randrange(3)):
            first = int(self.launcher.stdout.readline()) + 1
        time.sleep(rng.uniform(0, 0.02))
        os.kill(pid, signal.SIGKILL)
        while (line := self.launcher.stdout.readline().strip()) != "ended":
            first = int(line) + 1
        return first

    def close(self):
        self.launcher.communicate("")


def steps_done(folder, at_least):
    """The step in flight may or may not have landed. Anything else fails."""
    with Learner.open(folder) as learner:
        assert learner.check().problems == ()
        found = learner.info().digest
    matches = [count for count in (at_least, at_least + 1) if digest_after(count) == found]
    assert matches, f"neither the state after {at_least} steps nor the next"
    return matches[0]


def _write(folder, first):
    os.write(1, f"{os.getpid()}\n".encode())
    with Learner.open(folder) as learner:
        for number in itertools.islice(itertools.count(first), 10_000):
            method, *arguments = _step(number)
            getattr(learner, method)(*arguments)
            os.write(1, f"{number}\n".encode())
            learner.solve()


if __name__ == "__main__":
    import scipy.linalg  # noqa: F401  Loaded once here, so that each child starts writing at once.

    for line in sys.stdin:
        first, folder = line.strip().split(" ", 1)
        if (child := os.fork()) == 0:
            _write(folder, int(first))
            os._exit(0)
        os.waitpid(child, 0)
        os.write(1, b"ended\n")
