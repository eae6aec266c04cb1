"""The JSON, XML and YAML files in which tools keep their labels."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pelm.errors import InputError
from pelm.inputs.places import Place, read_list


def read_json(file: Place) -> Any:
    return json.loads(read_list(file))


@contextmanager
def expecting(file: Place, kind: str) -> Iterator[None]:
    """While a file from elsewhere is picked apart, whatever is missing or of the wrong type is the file's fault."""
    try:
        yield
    except (ValueError, SyntaxError, LookupError, TypeError, AttributeError, RecursionError) as error:
        fault = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise InputError(f"{file} cannot be read as {kind} ({fault}); export it again.") from error
