"""What the benchmarks share."""

import argparse
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from pelm.backbone.embedder import available_threads


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--threads", type=int, default=available_threads(), help="for pelm and its peers alike")
    parser.add_argument(
        "--data",
        type=Path,
        default=Path(__file__).resolve().parents[2] / "shared" / "data",
        help="a folder with grocery/ and clothing/, each holding train/ and test/ of class folders",
    )
    return parser


def seconds(action: Callable[[], object]) -> float:
    # Long enough for the idle threads of whatever ran last to stop spinning.
    time.sleep(0.3)
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def race(runners: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Each one's best time. They take turns, so that a busy spell on the machine falls on them all."""
    times = [{name: seconds(action) for name, action in runners.items()} for _ in range(rounds)]
    return {name: min(round_[name] for round_ in times) for name in runners}
