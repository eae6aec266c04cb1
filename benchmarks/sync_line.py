"""What a sync costs on the wire and in the server's memory, at 20,000 samples of the default backbone's width.

    python -m benchmarks.sync_line [--samples N]

Made-up embeddings stand in for pictures, and the line has a key. The exit status is 1 if a figure is over its limit.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.served import served
from pelm import Learner
from pelm_export import backbone_file

CLASSES = 80
NEW_SAMPLES = 100
AGREEING_LIMIT_BYTES = 4000


def teach(learner: Learner, count: int, seed: int) -> None:
    """In enrolments of 20, as a camera makes them."""
    dim = learner.summary().dim
    centres, rng = np.random.default_rng(0).random((CLASSES, dim)) ** 4, np.random.default_rng([seed, 1])
    for number, start in enumerate(range(0, count, 20)):
        noise = rng.random((min(20, count - start), dim)) ** 4
        learner.enroll(f"class {number % CLASSES}", list((centres[number % CLASSES] + noise).astype("f4")))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--samples", type=int, default=20_000)
    count = parser.parse_args().samples
    rows: list[tuple[str, float, float]] = []
    with tempfile.TemporaryDirectory() as scratch:
        here, there, key = (Path(scratch, name) for name in ("here", "there", "key"))
        key.write_text("a key for the benchmark")
        with Learner.create(here, backbone_file()) as learner:
            teach(learner, count, seed=0)
            limit_bytes = 1.15 * NEW_SAMPLES * learner.settings().recipe.row_bytes + 8000
        shutil.copytree(here, there)
        with Learner.open(here) as learner, served(there, "--share", key_file=key) as device:

            def sync(name: str, limit: float) -> None:
                device.crossed = 0
                assert len({target.digest for target in learner.sync(device.client).targets}) == 1
                rows.append((f"bytes, {name}", device.crossed, limit))

            sync("stores that agree", AGREEING_LIMIT_BYTES)
            teach(learner, NEW_SAMPLES, seed=1)
            sync(f"{NEW_SAMPLES} samples to the device", limit_bytes)
            with Learner.open(there) as beside:
                teach(beside, NEW_SAMPLES, seed=2)
            sync(f"{NEW_SAMPLES} samples from the device", limit_bytes)
            rows.append(("the server's peak MiB", device.peak_mib(), budgeted_mib(there)))
    print(f"{'':36}{'measured':>10}{'limit':>10}")
    for name, measured, limit in rows:
        print(f"{name:36}{measured:10,.0f}{limit:10,.0f}")
    return int(any(measured > limit for _, measured, limit in rows))


def budgeted_mib(store: Path) -> float:
    command = [sys.executable, "-m", "pelm_host", "budget", "--store", str(store), "--json"]
    return json.loads(subprocess.check_output(command))["ram"]["serve_bytes"] / 2**20


if __name__ == "__main__":
    sys.exit(main())
