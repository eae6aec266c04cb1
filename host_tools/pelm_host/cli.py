"""The `pelm` command: exit 0 on success, 1 on a failure, 2 on wrong usage, and never a traceback."""

import atexit
import gc
import importlib
import io
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Annotated

import typer

import pelm
from pelm_host.commands.usage import COMMANDS, GroupedByJob, apply_rules, spelling_for
from pelm_host.output import say, sentence, spelling

_HELP = ["-h", "--help"]


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"pelm {pelm.__version__}")
        raise typer.Exit


def build_app(names: Iterable[str] = COMMANDS) -> typer.Typer:
    """The app, with at least the commands of these names."""
    app = typer.Typer(
        cls=GroupedByJob,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": _HELP, "max_content_width": 110},
    )

    @app.callback()
    def _(
        version: Annotated[
            bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
        ] = False,
    ) -> None:
        """Teach a device to recognise new things from a few pictures, without forgetting.

        Start with `pelm demo` or `pelm teach`, or with: init STORE, enroll STORE LABEL PHOTOS, predict STORE PHOTO.
        """

    for module in dict.fromkeys(COMMANDS[name].module for name in names):
        importlib.import_module(f"pelm_host.commands.{module}").register(app)
    apply_rules(app)
    return app


def _delay_garbage_collection(words: Sequence[str]) -> None:
    """Put off garbage collection. Imports make no garbage, yet walking their objects is a quarter of one `predict`."""
    atexit.register(gc.freeze)
    # The other commands run for long enough that their memory matters more than their start.
    if words[:1] == ["predict"]:
        gc.set_threshold(100_000)


def main(argv: Sequence[str] | None = None) -> None:
    words = list(sys.argv[1:] if argv is None else argv)
    if argv is None:
        _delay_garbage_collection(words)
        # By default OpenBLAS's threads spin for 2**26 cycles after each call, on the cores that the backbone needs.
        os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        try:
            group = typer.main.get_command(build_app(COMMANDS.keys() & words[:1]))
            spelling.set(spelling_for(group, words))
            # Globs are pelm's to expand: on Windows typer would do it to labels too.
            group.main(words, prog_name="pelm", windows_expand_args=False)
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes once more on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        if os.environ.get("PELM_TRACEBACK"):
            raise
        say(f"error: {sentence(error)}")
        sys.exit(1)
