"""Choose AR1's rates on grocery's training photos, one at a time. The test photos are never read.

The last quarter of each class is held out, since neighbouring photos are near copies. To save time, a trial learns only
the first batches of the new-classes scenario, and is scored on the classes that those hold.
"""

import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import harness
from pelm import InputError
from pelm.inputs.sources import find_data
from pelm_export import DEFAULT_BACKBONE, export_backbone
from pelm_host.research import same_cnn
from pelm_host.research.data import HELD_OUT, Halves
from pelm_host.research.methods import Training
from pelm_host.research.scenarios import make_batches


def held_out(data: Path) -> Halves:
    by_class = defaultdict(list)
    for sample in find_data(data):
        by_class[sample.label].append(sample)
    halves = Halves([], [], layout=None)
    for samples in by_class.values():
        kept = len(samples) - round(HELD_OUT * len(samples))
        halves.train.extend(samples[:kept])
        halves.test.extend(samples[kept:])
    return halves


def accuracy(cnn: same_cnn.SameCnn, training: Training, batch_count: int) -> float:
    data, ar1 = cnn.pictures, cnn.method("ar1", training)
    batches = make_batches("nc", data.y, None, run=0)[:batch_count]
    try:
        for rows in batches:
            ar1.learn(data.x[rows], data.y[rows])
    except InputError:
        # It diverged.
        return 0.0
    asked = np.isin(data.test_y, data.y[np.concatenate(batches)])
    return float(np.mean(ar1.predict(data.test_x[asked]) == data.test_y[asked]))


def main() -> None:
    parser = harness.arguments(__doc__)
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--batches", type=int, default=4)
    parser.add_argument("--bfloat16", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "backbone.onnx"
        export_backbone(DEFAULT_BACKBONE, file, size=options.size)
        cnn = same_cnn.prepare(held_out(options.data / "grocery" / "train"), DEFAULT_BACKBONE, file)
    scores: dict[Training, float] = {}

    def best_of(candidates: list[Training]) -> Training:
        for training in candidates:
            if training not in scores:
                scores[training] = accuracy(cnn, training, options.batches)
                print(f"{scores[training]:.1%}  {training}", flush=True)
        return max(candidates, key=scores.__getitem__)

    with same_cnn.one_torch_thread():
        frozen = Training(rate=0, later_rate=0, importance=0.0015, bfloat16=options.bfloat16)
        best = best_of([replace(frozen, head_rate=rate) for rate in (0.003, 0.01, 0.03, 0.1)])
        best = best_of([replace(best, rate=rate, later_rate=rate / 10) for rate in (0.0001, 0.001, 0.01)])
        best = best_of([best, *(replace(best, later_rate=best.rate / ratio) for ratio in (100, 1))])
        best = best_of([best, *(replace(best, importance=c) for c in (0.04, 1))])
    print(f"Chosen: {best}")


if __name__ == "__main__":
    main()
