"""Keep cameras' passwords out of messages and logs. This imports only the standard library, for the installer."""

import re

_MASK = "***"
_USER_AND_PASSWORD = re.compile(
    r"""
    :(?!//|\\|/[^\s:@]*:)       # The colon after a user's name, and not that of a scheme or a drive.
    \S+                         # A password may hold any character, so it runs to the last @ ...
    @(?![-\d.]*,[-\d.]*,)       # ... that does not start a crop.
    """,
    re.VERBOSE,
)
_PASSWORD_WITH_SPACES = re.compile(r"(//[^\s:/@]+):(?!\d+\b)[^\n@]{1,128}@")
_NAMED_SECRET = re.compile(
    r"""((?:passw(?:or)?d|pwd|passphrase|token|secret|api_?key|loginpas|[?&-](?:pass|pw|key|auth))=)("[^"]*"|[^\s&]+)""",
    re.IGNORECASE,
)


def mask_passwords(text: str) -> str:
    """Return the text with *** in place of each password in a URL, even a mistyped one, or in a GStreamer pipeline."""
    if "@" in text:
        text = _USER_AND_PASSWORD.sub(f":{_MASK}@", _PASSWORD_WITH_SPACES.sub(rf"\1:{_MASK}@", text))
    return _NAMED_SECRET.sub(rf"\1{_MASK}", text)
