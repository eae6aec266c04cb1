"""What the serial line costs in bytes and in accuracy, against local enrolment of the same pictures.

    python -m benchmarks.serial_line DATA

DATA has train/ and test/, each of class folders. Ten classes are taken from across them. The server runs in another
process, on a pseudo-terminal. Small files cross the line as they are, so a second run hands the client decoded
pictures, which it must compress as it would a large photo.
"""

import argparse
import io
import tempfile
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

from PIL import Image

from benchmarks.served import Device, served
from pelm import Learner
from pelm.inputs.samples import Sample
from pelm.inputs.sources import find_data
from pelm_export import backbone_file

CLASSES = 10


def new_device(store: Path) -> AbstractContextManager[Device]:
    Learner.create(store, backbone_file()).close()
    return served(store)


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
        print(f"local: accuracy {local.evaluate(test).accuracy:.2%}")
        ways = {
            "files": lambda samples: samples,
            "compressed again": lambda samples: [replace(s, source=Image.open(s.source).copy()) for s in samples],
            "vectors": lambda samples: [
                replace(s, source=x) for s, x in zip(samples, local.embed(samples), strict=True)
            ],
        }
        for name, convert in ways.items():
            with new_device(Path(scratch, name)) as device:
                client = device.client
                client.learn(samples := convert(train))
                wire, packer = device.crossed, client._packer(teaching=True)
                payload = sum(packer.pack(sample).size for sample in samples)
                accuracy = client.evaluate(convert(test)).accuracy
                same = "the same" if client.info().digest == local.info().digest else "another"
                print(
                    f"{name}: accuracy {accuracy:.2%}, {same} digest, {wire / len(samples):,.0f} bytes a sample, "
                    f"{wire / payload:.3f} times the payload",
                    flush=True,
                )
        with new_device(Path(scratch, "large")) as device:
            device.client.enroll("mosaic", photo := mosaic(train))
            print(f"12 megapixels ({len(photo):,} bytes): {device.crossed:,} bytes, {device.crossed / 11520:.1f} s")


if __name__ == "__main__":
    main()
