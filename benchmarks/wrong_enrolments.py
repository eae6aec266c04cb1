"""How often `review` puts a planted enrolment first, and how many clean samples it and `enroll` name."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.accuracy import Set, embedded
from benchmarks.harness import arguments
from pelm import Learner
from pelm.arrays import Array
from pelm.inputs.samples import Sample
from pelm_export import backbone_file
from pelm_host.output import show_table

SETS = ("grocery/train", "office/test", "clothing/train")
DRAWS = 20
CLASSES = 6
BURST = 34
FORMS = [(form, thing) for thing in ("taught", "untaught") for form in ("5 photos", "a burst")]


def burst(embedder: Learner, photo: Path, rng: np.random.Generator) -> Array:
    """Embed frames of one photo, each cropped a little differently, as from a camera in the hand."""
    crops = [(x, y, 0.9, 0.9) for x, y in rng.uniform(0, 0.1, (BURST, 2))]
    return embedder.embed([Sample("frame", photo, crop=crop) for crop in crops])


def draw(embedder: Learner, data: Set, files: list[Path], rng: np.random.Generator) -> Iterator[object]:
    """Teach each class in two or three enrolments of five, and then plant each form in turn. Yields what to count."""
    x, y = data
    labels = rng.permutation([label for label, count in Counter(y).items() if count >= 20])[: CLASSES + 1]
    photos = [rng.permutation(np.flatnonzero(y == label)) for label in labels]
    with tempfile.TemporaryDirectory() as folder, Learner.create(folder, dim=x.shape[1], hidden=0) as learner:
        for label, own in zip(labels[:CLASSES], photos, strict=False):
            for five in own[: 5 * rng.integers(2, 4)].reshape(-1, 5):
                feedback = learner.enroll(str(label), x[five], feedback=True).feedback
                yield from ["clean"] * 5 + ["named by enroll"] * len(feedback.suspects if feedback else ())
        yield from ["named by review"] * len(learner.review())
        for form, thing in FORMS:
            spare = photos[1 if thing == "taught" else CLASSES][-5:]
            learner.enroll(str(labels[0]), x[spare] if form == "5 photos" else burst(embedder, files[spare[0]], rng))
            if [one.enrolment for one in learner.review()[:1] if one.whole] == [learner.history()[0].id]:
                yield form, thing
            learner.undo()


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--cache", type=Path, help="a folder in which to keep the embeddings between runs")
    options = parser.parse_args()
    rows = [("data", *(f"{form}, {thing}" for form, thing in FORMS), "clean: enroll", "clean: review")]
    with tempfile.TemporaryDirectory() as scratch, Learner.create(Path(scratch, "store"), backbone_file()) as embedder:
        cache = (options.cache or Path(scratch)) / "default"
        cache.mkdir(parents=True, exist_ok=True)
        for name in SETS:
            data = embedded(backbone_file(), options.data / name, cache / f"{name.replace('/', '_')}.npz")
            files, rng = sorted((options.data / name).glob("*/*")), np.random.default_rng(0)
            counts = Counter(event for _ in range(DRAWS) for event in draw(embedder, data, files, rng))
            named = (f"{counts[f'named by {who}'] / counts['clean']:.1%}" for who in ("enroll", "review"))
            rows.append((name, *(f"{counts[form]} of {DRAWS}" for form in FORMS), *named))
    show_table(rows, "<>>>>>>")


if __name__ == "__main__":
    main()
