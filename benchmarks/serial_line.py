"""What the serial line costs in bytes and in accuracy, against local enrolment of the same pictures.

    python -m benchmarks.serial_line DATA

DATA has train/ and test/, each of class folders. Ten classes are taken from across them. The server runs in another
process, on a pseudo-terminal. Small files cross the line as they are, so a second run hands the client decoded
pictures, which it must compress as it would a large photo.
"""

import argparse
import io
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from PIL import Image

from pelm import Learner
from pelm.inputs.samples import Sample
from pelm.inputs.sources import find_data
from pelm_bridge import Client
from pelm_bridge.cable import virtual_cable
from pelm_export import backbone_file
from pelm_host.evaluation.scoring import evaluate

CLASSES = 10


@contextmanager
def device(store: Path) -> Iterator[tuple[Client, list[int]]]:
    """A client of a new default store, and the sizes of what has crossed its line in either direction."""
    Learner.create(store, backbone_file()).close()
    crossed: list[int] = []
    with virtual_cable(lambda _, data: crossed.append(len(data)) or data) as (device_end, host_end):
        command = [sys.executable, "-m", "pelm_host", "serve", store, "--port", device_end]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
            try:
                with Client(host_end, connect_timeout_s=60) as client:
                    crossed.clear()
                    yield client, crossed
            finally:
                server.terminate()


def mosaic(samples: list[Sample]) -> bytes:
    """A JPEG of 4000 × 3000 made of twelve photos, so that it has more detail than any one of them."""
    photo, file = Image.new("RGB", (4000, 3000)), io.BytesIO()
    for i, sample in enumerate(samples[:: len(samples) // 12][:12]):
        photo.paste(Image.open(sample.source).resize((1000, 1000)), (i % 4 * 1000, i // 4 * 1000))
    photo.save(file, "JPEG", quality=95)
    return file.getvalue()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    labels = sorted({sample.label for sample in find_data(data / "train")})
    chosen = labels[:: max(len(labels) // CLASSES, 1)][:CLASSES]
    train, test = ([s for s in find_data(data / split) if s.label in chosen] for split in ("train", "test"))
    print(f"{len(train)} pictures to learn and {len(test)} to score, in {len(chosen)} classes")
    with tempfile.TemporaryDirectory() as scratch, Learner.create(Path(scratch, "local"), backbone_file()) as local:
        local.learn(train)
        print(f"local: accuracy {evaluate(local, test).summary()['accuracy']:.2%}")
        ways = {
            "files": lambda samples: samples,
            "compressed again": lambda samples: [replace(s, source=Image.open(s.source).copy()) for s in samples],
            "vectors": lambda samples: [
                replace(s, source=x) for s, x in zip(samples, local.embed(samples), strict=True)
            ],
        }
        for name, convert in ways.items():
            with device(Path(scratch, name)) as (client, crossed):
                client.learn(samples := convert(train))
                wire, payload = sum(crossed), sum(client._remote.intake().prepare(sample).size for sample in samples)
                accuracy = evaluate(client, convert(test)).summary()["accuracy"]
                same = "the same" if client.info().digest == local.info().digest else "another"
                print(
                    f"{name}: accuracy {accuracy:.2%}, {same} digest, {wire / len(samples):,.0f} bytes a sample, "
                    f"{wire / payload:.3f} times the payload",
                    flush=True,
                )
        with device(Path(scratch, "large")) as (client, crossed):
            client.enroll("mosaic", photo := mosaic(train))
            print(f"12 megapixels ({len(photo):,} bytes): {sum(crossed):,} bytes, {sum(crossed) / 11520:.1f} s")


if __name__ == "__main__":
    main()
