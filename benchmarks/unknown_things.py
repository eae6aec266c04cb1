"""The score behind each backbone, how well `tune` keeps its word, and tables beside a linear model."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.accuracy import SETUPS, Set, embedded
from benchmarks.harness import arguments
from benchmarks.splits import few_classes
from pelm import Learner, Setup
from pelm.arrays import Array
from pelm.head.scale import Scale
from pelm_export import backbone_file
from pelm_host.output import show_table

SETS = ("grocery", "clothing", "office")
STRANGERS = 0.05
FEW_CLASSES = (2, 3, 6)
DRAWS = 20
# With few classes nearly every photo is a stranger's, and this many tell their share well enough.
MOST_STRANGERS = 300


def pairs(data: Set, chosen: Array) -> list[tuple[Array, str]]:
    return list(zip(data[0][chosen], map(str, data[1][chosen]), strict=True))


@contextmanager
def taught(data: Set, chosen: Array, **options: Any) -> Iterator[Learner]:
    with tempfile.TemporaryDirectory() as folder, Learner.create(folder, dim=data[0].shape[1], **options) as learner:
        learner.learn(pairs(data, chosen))
        yield learner


def halves(y: Array) -> list[Array]:
    """The indices of every other class, and of the rest."""
    return [np.flatnonzero(np.isin(y, np.unique(y)[start::2])) for start in (0, 1)]


def mean_figures(train: Set, test: Set, draws: list[Array], keys: tuple[str, ...], setup: Setup) -> list[str]:
    """The figures, as means over the draws."""
    figures: list[list[float]] = []
    for chosen in draws:
        is_known = np.isin(test[1], train[1][chosen])
        step = 1 if is_known.mean() > 0.4 else max(len(is_known) // MOST_STRANGERS, 1)
        asked = pairs(test, is_known | (np.arange(len(is_known)) % step == 0))
        with taught(train, chosen, setup=setup) as learner:
            summary = vars(learner.evaluate(asked))
        figures.append([summary[key] for key in keys])
    return [" / ".join(f"{100 * value:.1f}" for value in np.mean(figures, axis=0))]


def rejection(train: Set, test: Set, setup: Setup) -> Iterator[tuple[str, ...]]:
    y = train[1]
    for case, draws in {"every other class": halves(y), "3 classes of 10": list(few_classes(y, 3, DRAWS))}.items():
        figures = mean_figures(train, test, draws, ("known_accepted", "unknown_rejected", "auroc"), setup)
        yield (f"{case}: accepted / rejected / AUROC", *figures)


def tuning(train: Set, test: Set, setup: Setup) -> Iterator[str]:
    """Tune on half of the untaught classes. Yields the median and worst share of the other half accepted."""
    rng = np.random.default_rng(0)
    for classes in FEW_CLASSES:
        shares = []
        for chosen in few_classes(train[1], classes, DRAWS):
            untaught = rng.permutation(np.setdiff1d(test[1], train[1][chosen]))
            with taught(train, chosen, setup=setup) as learner:
                learner.tune(pairs(test, np.isin(test[1], untaught[::2])), strangers=STRANGERS)
                shares.append(1 - learner.evaluate(pairs(test, np.isin(test[1], untaught[1::2]))).unknown_rejected)
        yield f"{100 * np.median(shares):.1f}, {100 * max(shares):.1f}"


def tables() -> Iterator[tuple[str, ...]]:
    for name in ("breast_cancer", "digits", "wine", "iris"):
        x, y = table = getattr(datasets, f"load_{name}")(return_X_y=True)
        figures = []
        for train, test in StratifiedKFold(5, shuffle=True, random_state=1).split(x, y):
            linear = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)).fit(x[train], y[train])
            with taught(table, train, scale=Scale.fit(x[train])) as learner:
                ours = vars(learner.evaluate(pairs(table, test)))
            figures.append((linear.score(x[test], y[test]), ours["accuracy"], ours["known_accepted"]))
        yield (name, *(f"{100 * value:.1f}" for value in np.mean(figures, axis=0)))


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--cache", type=Path, help="a folder in which to keep the embeddings between runs")
    parser.add_argument("--backbones", nargs="*", default=list(SETUPS), choices=list(SETUPS))
    parser.add_argument("--sets", nargs="*", default=SETS, choices=SETS)
    options = parser.parse_args()
    score_rows = [("backbone", "data", "taught", "figures")]
    tuning_rows = [("backbone", "data", *(f"{count} classes" for count in FEW_CLASSES))]
    with tempfile.TemporaryDirectory() as scratch:
        for backbone in options.backbones:
            setup = SETUPS[backbone]
            file = backbone_file(str(setup.backbone))
            cache = (options.cache or Path(scratch)) / backbone
            cache.mkdir(parents=True, exist_ok=True)
            for name in options.sets:
                train, test = (
                    embedded(file, options.data / name / half, cache / f"{name}_{half}.npz")
                    for half in ("train", "test")
                )
                score_rows += [(backbone, name, *row) for row in rejection(train, test, replace(setup, backbone=file))]
                tuning_rows.append((backbone, name, *tuning(train, test, replace(setup, backbone=file))))
    show_table(score_rows, "<<<>>")
    print(f"\n% of other strangers accepted after tuning for {STRANGERS:.0%}: median, worst")
    show_table(tuning_rows, "<<>>>")
    print()
    show_table([("table", "linear model", "pelm", "% accepted"), *tables()], "<>>>")


if __name__ == "__main__":
    main()
