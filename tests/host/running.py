"""Commands run in this process, which saves the half second that each start would take."""

import contextvars
import io
import json
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from unittest import mock

import pytest

from pelm_host.cli import main


class _Keyboard(io.StringIO):
    def isatty(self):
        return True


def run(*arguments, status=0, typed=None):
    """As `tests.helpers.pelm`. With `typed`, there is a terminal on which the user types that."""
    stdin = io.StringIO() if typed is None else _Keyboard(typed)
    words, stdout, stderr = list(map(str, arguments)), io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "stdin", stdin),
        redirect_stdout(stdout),
        redirect_stderr(stderr),
        pytest.raises(SystemExit) as ended,
    ):
        contextvars.copy_context().run(main, words)
    done = subprocess.CompletedProcess(words, ended.value.code or 0, stdout.getvalue(), stderr.getvalue())
    assert "a bug in pelm" not in done.stderr, done.stderr
    assert done.returncode == status, done.stdout + done.stderr
    return done


def run_json(*arguments, **options):
    return json.loads(run(*arguments, "--json", **options).stdout)
