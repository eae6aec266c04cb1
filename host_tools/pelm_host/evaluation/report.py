"""An evaluation as one HTML page that needs no script and no network. Each task has a module that fills it."""

import base64
import io
from collections.abc import Sequence
from html import escape
from pathlib import Path

from PIL import Image

from pelm import disk
from pelm_host.files import replacing

# The page shows each picture 160 pixels wide, so twice that is enough for any screen.
_LARGEST_PICTURE = (320, 320)
_STYLE = """
body { font: 15px/1.4 system-ui, sans-serif; margin: 2rem; color: #1c2430; background: #fff; }
h1 { font-size: 1.3rem; overflow-wrap: anywhere; } h2 { font-size: 1.1rem; margin: 2rem 0 .3rem; }
p, small { color: #566070; } p { margin: .2rem 0 .8rem; }
.cards { display: flex; flex-wrap: wrap; gap: 1rem; }
.cards div { background: #f1f4f8; padding: .6rem 1rem; border-radius: 6px; }
.cards b { display: block; font-size: 1.3rem; }
figure { margin: 0; width: 160px; font-size: 13px; overflow-wrap: anywhere; }
figure img { width: 160px; border-radius: 4px; }
.large { width: 420px; } .large img { width: auto; max-width: 420px; max-height: 420px; }
svg { max-width: 580px; font-size: 13px; fill: #566070; }
table { border-collapse: collapse; } th { text-align: left; }
.classes td, .classes th { padding: .15rem 1.2rem .15rem 0; border-bottom: 1px solid #e3e7ed; }
.classes .n { text-align: right; font-variant-numeric: tabular-nums; }
.scroll { overflow-x: auto; }
.matrix { --cell: 34px; font-size: 13px; } .matrix.dense { --cell: 14px; font-size: 9px; line-height: 1; }
.matrix td { min-width: var(--cell); height: var(--cell); padding: 0; text-align: center; border: 1px solid #eef1f5; }
.matrix th { font-weight: normal; white-space: nowrap; text-align: right; padding: 0 4px; }
.matrix thead th { padding: 4px 0; vertical-align: bottom; text-align: center; }
.matrix thead span { writing-mode: vertical-rl; transform: rotate(180deg); }
"""


def write_report(path: Path, title: str, figures: Sequence[tuple[str, str]], sections: str) -> None:
    """`figures` are the names and values at the top, and `sections` is the HTML below them."""
    cards = "".join(f"<div>{name}<b>{value}</b></div>" for name, value in figures)
    page = f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>pelm: {escape(title)}</title><style>{_STYLE}</style></head><body>
<h1>{escape(title)}</h1><div class="cards">{cards}</div>
{sections}
</body></html>
"""
    with replacing(path, disk.PRIVATE_FILE) as file:
        file.write(page.encode(errors="backslashreplace"))


def img(picture: Image.Image, largest: tuple[int, int] = _LARGEST_PICTURE) -> str:
    """Return an element that holds the picture, which is scaled down in place."""
    picture.thumbnail(largest)
    jpeg = io.BytesIO()
    picture.save(jpeg, "JPEG", quality=80)
    return f'<img alt="" src="data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}">'
