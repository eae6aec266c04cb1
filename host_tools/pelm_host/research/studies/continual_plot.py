"""Each continual learner's accuracy after each batch, a panel for each scenario."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pelm_host.plots import COLOURS, figure
from pelm_host.research.studies.continual import Outcome
from pelm_host.research.studies.scenarios import SCENARIOS


def draw(outcomes: Mapping[str, Outcome], title: str, path: Path) -> None:
    from matplotlib.ticker import MaxNLocator

    with figure(path, (max(3.4 * len(outcomes), 4.6) + 2, 4.2)) as drawing:
        panels: Any = drawing.subplots(1, len(outcomes), sharey=True, squeeze=False)
        for axes, (scenario, outcome) in zip(panels[0], outcomes.items(), strict=True):
            for number, (name, trace) in enumerate(outcome.methods.items()):
                axes.plot(
                    range(1, len(trace.accuracy) + 1),
                    100 * np.array(trace.accuracy),
                    label=name,
                    marker=".",
                    color=COLOURS[number % len(COLOURS)],
                    linestyle="--" if number >= len(COLOURS) else "-",
                    linewidth=2.5 if name == "p-elm" else 1.3,
                )
            axes.set(title=SCENARIOS[scenario], xlabel="Batches learned")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        panels[0, 0].set_ylabel("Accuracy on the whole test set (%)")
        panels[0, 0].set_ylim(bottom=0)
        drawing.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside right center")
        drawing.suptitle(title)
