"""Made-up data, and the command run as a user runs it."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parent.parent


def need(condition, reason):
    """Skip without it. CI sets PELM_REQUIRE_ALL, so that there a skip cannot hide."""
    if not condition:
        (pytest.fail if os.environ.get("PELM_REQUIRE_ALL") else pytest.skip)(reason)


def pelm(*arguments, status=0, **options):
    """Run the command in a process of its own. No failure may be a traceback or an unforeseen error."""
    command = [sys.executable, "-m", "pelm_host", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, **{"timeout": 600, "input": "", **options})
    assert "Traceback" not in done.stderr and "a bug in pelm" not in done.stderr, done.stderr
    assert done.returncode == status, done.stdout + done.stderr
    return done


def pelm_json(*arguments, **options):
    return json.loads(pelm(*arguments, "--json", **options).stdout)


def clusters(count, classes=3, dim=24, seed=0, noise=0.35):
    """Vectors (count, dim) and their labels c0, c1, ... in turn. Every seed has the same class centres."""
    centres = np.random.default_rng(dim).normal(size=(classes, dim))
    y = np.arange(count) % classes
    x = centres[y] + noise * np.random.default_rng([seed, 1]).normal(size=(count, dim))
    return x.astype(np.float32), [f"c{label}" for label in y]


def pairs(count, **options):
    return list(zip(*clusters(count, **options), strict=True))


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
