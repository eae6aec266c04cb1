"""Find the picture that a name in a list or an export means."""

import os
import re
import unicodedata
from collections import defaultdict
from functools import cached_property
from urllib.parse import unquote

from pelm.errors import Argument, InputError
from pelm.inputs.data_source import DataSource
from pelm.inputs.files import Place, footage_under, is_file, is_folder, locate

FOLDERS_OF_PICTURES = {"images", "image", "imgs", "img", "pictures", "photos", "data", "dataset", "jpegimages", "files"}
"""Names of folders that say only that the pictures are there."""
# Label Studio puts eight hexadecimal digits before the name of each file that is uploaded to it.
_UPLOAD_MARK = re.compile(r"^[0-9a-f]{8}-")


class Finder:
    """Names are relative to `base`. A name that leads nowhere is looked up under the folder `pictures`, if given."""

    def __init__(self, base: Place, pictures: Place | None = None) -> None:
        self._base, self._pictures = base, pictures
        self._found: dict[str, Place] = {}

    @classmethod
    def beside(cls, file: Place, source: DataSource, pictures: Place | None = None) -> "Finder":
        """Make the finder for the names in `file`. The user's folder of pictures replaces every other place."""
        if source.pictures is None:
            return cls(file.parent, pictures)
        if not is_folder(pictures := locate(source.pictures, source.encoding)):
            raise InputError(f"There is no folder {pictures}; check ", Argument("pictures"), ".")
        return cls(pictures, pictures)

    def find(self, name: str) -> Place:
        """Return the file. If there is none, return where it should be, for whoever loads it to report."""
        if name not in self._found:
            slashed = name.replace("\\", "/")
            forms = (name, slashed, unicodedata.normalize("NFC", slashed), unicodedata.normalize("NFD", slashed))
            direct = next(filter(is_file, (self._base / form for form in dict.fromkeys(forms))), None)
            self._found[name] = direct or self._look_up(forms[2]) or self._base / slashed
        return self._found[name]

    def has(self, name: str) -> bool:
        return bool(name) and is_file(self.find(name))

    @cached_property
    def _by_name(self) -> dict[str, list[Place]]:
        by_name = defaultdict(list)
        for file in () if self._pictures is None else footage_under(self._pictures):
            name = unicodedata.normalize("NFC", file.name)
            for key in {name, os.path.splitext(name)[0]}:
                by_name[key].append(file)
        return by_name

    def _look_up(self, name: str) -> Place | None:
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
