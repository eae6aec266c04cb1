"""`pelm size`'s exact curve against a store trained at each of ten widths: the answers, and the CPU time.

Both sides start from the same vectors in memory, so neither pays for a backbone or for starting Python.
"""

import sys
import tempfile
import time
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks import harness
from pelm import Learner, Setup
from pelm.head.recipe import make_recipe
from pelm.inputs.sources import find_data
from pelm_export import DEFAULT_BACKBONE
from pelm_host.sizing.data import find_source, holds_vectors, split
from pelm_host.sizing.exact import exact_answers

WIDTHS = (0, 64, 128, 256, 384, 512, 768, 1024, 1536, 2048)


def store_answers(data: split.Split, folder: Path, **head: object) -> list[int]:
    with Learner.create(folder, dim=data.train_x.shape[1], **head) as learner:
        learner.learn([(x, data.labels[y]) for x, y in zip(data.train_x, data.train_y, strict=True)])
        return [data.labels.index(answer.best) for answer in learner.predict(data.validation_x)]


def compare(name: str, data: split.Split, dtype: str) -> bool:
    start = time.process_time()
    recipes = [make_recipe(data.train_x.shape[1], hidden=hidden, dtype=dtype) for hidden in WIDTHS]
    ours = exact_answers(recipes, data)
    middle = time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        theirs = [store_answers(data, Path(folder, str(hidden)), hidden=hidden, dtype=dtype) for hidden in WIDTHS]
    curve_s, stores_s, differing = middle - start, time.process_time() - middle, int((ours != theirs).sum())
    print(
        f"{name}, {dtype}: {differing} of {ours.size:,} answers differ; curve {curve_s:.1f} s, "
        f"stores {stores_s:.1f} s, {stores_s / curve_s:.1f} times faster",
        flush=True,
    )
    return differing == 0 and stores_s >= 3 * curve_s


def main() -> None:
    parser = harness.arguments(__doc__)
    parser.add_argument("sets", nargs="*", help="DATA as `pelm size` takes it. Default: MNIST and the grocery photos.")
    parser.add_argument("--dtypes", nargs="+", default=["int8"])
    options, good = parser.parse_args(), True
    import scipy.linalg  # noqa: F401  (so that neither side pays for it)

    for name in options.sets or [str(options.data / "mnist" / "train.npz"), str(options.data / "grocery" / "train")]:
        samples = find_data(name)
        source = find_source(samples, Setup(backbone=None if holds_vectors(samples) else DEFAULT_BACKBONE))
        x, labels, _ = source.embed(samples, options.threads, lambda *_: None)
        # Idle BLAS threads spin, which would count as CPU time.
        with threadpool_limits(1):
            good &= all([compare(name, split(x, labels, 0.2), dtype) for dtype in options.dtypes])  # noqa: C419
    sys.exit(0 if good else "The curve differs from the stores, or is under 3 times faster.")


if __name__ == "__main__":
    main()
