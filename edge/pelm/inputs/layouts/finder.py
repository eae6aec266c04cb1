"""A name in a list → the picture that it means."""

import os
import re
import unicodedata
from collections import defaultdict
from urllib.parse import unquote

from pelm.errors import Argument, InputError
from pelm.inputs.folders import footage_under
from pelm.inputs.places import Place, is_file, is_folder

# Label Studio puts eight hexadecimal digits before the name of each file that is uploaded to it.
_UPLOAD_MARK = re.compile(r"^[0-9a-f]{8}-")


class Finder:
    """Names are relative to `base`. Given a folder of `pictures`, a name needs neither its folder nor its ending."""

    def __init__(self, base: Place, pictures: "Place | None" = None) -> None:
        if pictures is not None and not is_folder(pictures):
            raise InputError(f"There is no folder {pictures}; check ", Argument("pictures"), ".")
        self._base = base if pictures is None else pictures
        self._by_name: dict[str, list[Place]] = defaultdict(list)
        for file in () if pictures is None else footage_under(pictures):
            name = unicodedata.normalize("NFC", file.name)
            for key in {name, os.path.splitext(name)[0]}:
                self._by_name[key].append(file)

    def find(self, name: str) -> Place:
        """A missing file is left for whoever loads it to report."""
        slashed = name.replace("\\", "/")
        forms = (name, slashed, unicodedata.normalize("NFC", slashed), unicodedata.normalize("NFD", slashed))
        for form in dict.fromkeys(forms):
            if is_file(self._base / form):
                return self._base / form
        return self._look_up(forms[2]) or self._base / slashed

    def has(self, name: str) -> bool:
        return bool(name) and is_file(self.find(name))

    def _look_up(self, name: str) -> "Place | None":
        for path in (name, unquote(name.partition("?d=")[2] or name.partition("?")[0])):
            *folders, last = path.split("/")
            files = self._by_name.get(last) or self._by_name.get(_UPLOAD_MARK.sub("", last), [])
            if len(files) > 1 and folders:
                files = [file for file in files if file.parent.name == folders[-1]] or files
            if len(files) > 1:
                raise InputError(
                    f"{name!r} may be {files[0]} or {files[1]}; list its whole path, or narrow ",
                    Argument("pictures"),
                    ".",
                )
            if files:
                return files[0]
        return None
