"""Late imports of optional packages, with the install command when one is missing."""

import importlib
from types import ModuleType

from pelm.errors import MissingExtraError


def require(module: str, extra: str | None, purpose: str) -> ModuleType:
    """Import `module`, which the pip extra `extra` installs (None: a plain install on a host has it)."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        target = f'".[{extra}]"' if extra else "."
        raise MissingExtraError(
            f"{purpose} needs {module.partition('.')[0]}, which did not load ({error}); "
            f"run `pip install {target}` in pelm's folder."
        ) from error
