"""The `pelm` command: exit 0 on success, 1 on a failure, 2 on wrong usage, and never a traceback."""

import io
import os
import sys
from typing import Annotated

import typer

import pelm
from pelm_host.commands import (
    budget,
    demo,
    deploy,
    enroll,
    evaluate,
    export,
    init,
    learn,
    manage,
    predict,
    safekeeping,
    serial,
    size,
    study,
)  # fmt: skip
from pelm_host.output import say


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"pelm {pelm.__version__}")
        raise typer.Exit


def build_app() -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )

    @app.callback()
    def _(
        version: Annotated[
            bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
        ] = False,
    ) -> None:
        """Teach a device to recognise new things from a few pictures, without forgetting.

        Start with `pelm demo`, or with: init STORE, enroll STORE LABEL PHOTOS, predict STORE PHOTO.
        """

    # `--help` lists them in this order, which is that in which a user meets them.
    for module in (
        demo, init, enroll, learn, predict, evaluate, manage, safekeeping, serial, deploy, budget, size, export, study,
    ):  # fmt: skip
        module.register(app)
    return app


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        try:
            # Globs are pelm's to expand: on Windows typer would do it to labels too.
            build_app()(prog_name="pelm", windows_expand_args=False)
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
        say(f"error: {_sentence(error)}")
        sys.exit(1)


def _sentence(error: Exception) -> str:
    if isinstance(error, pelm.PelmError):
        return str(error)
    if isinstance(error, MemoryError):
        return "There is not enough memory; `pelm budget` shows what fits."
    if isinstance(error, OSError):
        return f"{error.filename or 'The system'}: {error.strerror or error}; check the path, permissions and space."
    return f"This is a bug in pelm ({type(error).__name__}: {error}); please report it, run with PELM_TRACEBACK=1."
