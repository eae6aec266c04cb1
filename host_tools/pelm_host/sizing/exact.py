"""The accuracy of P-ELM at every width, from one pass over the data.

A single layer's units are generated one by one, at a scale that does not depend on their number. So a narrow
head's hidden row is a prefix of a wide one's, and its M and P are leading blocks. Only the solve is repeated,
because g and λ follow the width.
"""

from collections.abc import Sequence

import numpy as np

from pelm.arrays import Array
from pelm.head.classifier import solution_type
from pelm.head.hidden import HiddenLayers, to_rows
from pelm.head.recipe import Recipe
from pelm.head.solver import Solver
from pelm.head.sums import Sums
from pelm.target import Progress
from pelm_host.sizing.data import Split


def exact_answers(recipes: Sequence[Recipe], data: Split, progress: Progress = lambda *_: None) -> Array:
    """Return (recipes, validation samples): the class number that a store of each recipe would answer.

    The recipes must grow in width and differ in nothing else. If there are several, each has at most one layer.
    """
    widest, numbers = recipes[-1], list(range(len(data.labels)))
    layers, sums = HiddenLayers(widest), Sums(widest.width)
    sums.add_rows(layers, to_rows(widest, data.train_x), data.train_y)
    # One array serves each narrower M in turn, since fresh pages cost more than the copy does.
    readouts, room = [], np.empty_like(sums.m)
    for done, recipe in enumerate(recipes, 1):
        own = sums if done == len(recipes) else sums.leading(recipe.width, room)
        readouts.append(solution_type(recipe).fit_readout(Solver.from_sums(recipe, own), numbers))
        progress(done, len(recipes))
    answers = np.empty((len(recipes), len(data.validation_x)), np.intp)
    for span, hidden in layers.blocks(to_rows(widest, data.validation_x)):
        rows = hidden.astype(np.float64)
        for line, recipe, readout in zip(answers, recipes, readouts, strict=True):
            line[span] = readout(rows[:, : recipe.width]).argmax(axis=1)
    return answers
