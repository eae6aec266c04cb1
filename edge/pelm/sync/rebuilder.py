"""`rebuild`: a new store, with another head or backbone, from an old one's kept embeddings or pictures.

Samples keep their ids, and corrections come along. So stores that were rebuilt alike can go on syncing.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from pelm.backbone.embedder import available_threads, describe
from pelm.batches import Progress, batched, counted
from pelm.disk import resolved
from pelm.engine.encoder import Encoder
from pelm.errors import Argument, InputError
from pelm.head.hidden import from_rows, to_rows
from pelm.head.recipe import Recipe
from pelm.inputs.samples import Sample
from pelm.inputs.sources import PathName, Samples
from pelm.results import Rebuilt
from pelm.settings import Settings
from pelm.setup import Setup
from pelm.store import Reading, Store, files
from pelm.store.failures import explained_temporary
from pelm.store.recovery import backup
from pelm.store.recovery.backup import install
from pelm.store.rows import SampleRow, Teaching, short_hash
from pelm.store.store import check_vacant
from pelm.sync import facts
from pelm.sync.facts import Delivery
from pelm.sync.peer import Endpoint, Peer

_ROWS_AT_ONCE = 256


def setup_of(target: Endpoint) -> Setup:
    """Return a target's `init` options. `backbone` is None, which `rebuild` takes as the target's own."""
    settings = Peer(target).settings()
    recipe = settings.recipe
    is_float_by_choice = not (recipe.exact or recipe.raw or any(layer.weights == "uniform" for layer in recipe.layers))
    setup = Setup(
        dim=None if settings.backbone else recipe.dim,
        hidden=recipe.hidden,
        dtype="float32" if is_float_by_choice else None,
        readout=recipe.readout,
        seed=recipe.seed,
        fit=settings.fit,
        direct_link=recipe.direct_link,
        raw=recipe.raw and recipe.scale is None,
        divide_by=1.0 if recipe.exact or recipe.scale else 1 / recipe.input_scale,
        c=recipe.c,
        scale=recipe.scale,
        **{key: value for key, value in settings.changeable().items() if key != "strictness"},
    )
    if not recipe.layers:
        return setup
    return replace(
        setup, depth=len(recipe.layers), activation=recipe.layers[0].activation, weights=recipe.layers[0].weights
    )


def rebuild(target: Endpoint, new: PathName, setup: Setup, progress: Progress | None = None) -> Rebuilt:
    """Make a new store from a target, which is only read. The new store appears whole or not at all."""
    folder = resolved(new)
    check_vacant(folder)
    with files.scratch_folder() as scratch:
        target.backup(scratch / "backup", backbone=setup.backbone_file is None)
        with backup.snapshot(scratch / "backup", with_backbone=True) as copy, copy.read() as old:
            backbone = setup.backbone_file or backup.backbone_in(old.folder, old.settings)
            settings = _new_settings(old.settings, setup, backbone)
            with explained_temporary(), Store.create(scratch / "store", settings, backbone) as store:
                _carry(old, store, progress)
                result = _result(old, store)
            with Store(scratch / "store") as store, store.read() as source:
                install(folder, source, backbone)
    return result


def _new_settings(old: Settings, setup: Setup, backbone: Path | None) -> Settings:
    if old.backbone is None and backbone is not None:
        raise InputError("A store of vectors has no pictures for a backbone; leave out ", Argument("backbone"), ".")
    if old.backbone is not None and backbone is None:
        raise InputError("The backup was made without its backbone; give ", Argument("backbone"), ".")
    if old.backbone is None and setup.dim is None:
        setup = replace(setup, dim=old.recipe.dim)
    settings = setup.settings(describe(backbone) if backbone else None)
    if old.backbone is None and settings.recipe.dim != old.recipe.dim:
        raise InputError(f"The store's vectors have {old.recipe.dim:,} values; leave out ", Argument("dim"), ".")
    if settings.recipe.raw and not old.recipe.raw:
        raise InputError("The store has kept only the directions of its vectors; teach a raw or scaled store afresh.")
    is_alike = _embeds_alike(old, settings)
    return replace(settings, strictness=old.strictness) if is_alike else settings


def _embeds_alike(old: Settings, new: Settings) -> bool:
    def embedding(settings: Settings) -> object:
        return settings.backbone and (settings.backbone.source, settings.backbone.identity(), settings.fit)

    return embedding(old) == embedding(new)


def _carry(old: Reading, store: Store, progress: Progress | None) -> None:
    settings, enrolments = store.state().settings, old.enrolments()
    with store.write() as change:
        facts.deliver(change, Delivery(old.header.clock, list(old.identities.values()), list(old.all_tombstones())))
    samples, is_alike = list(old.all_samples()), _embeds_alike(old.settings, settings)
    logged = [sample for sample in samples if is_alike and sample.slot]
    pictured = [sample for sample in samples if sample.picture and not (is_alike and sample.slot)]
    teachings = chain(_converted(old, logged, settings.recipe), _embedded(old, pictured, store.folder, settings))
    for batch in batched(counted(teachings, len(logged) + len(pictured), progress), _ROWS_AT_ONCE):
        with store.write() as change:
            rows = [enrolments[number] for number in sorted({teaching.enrolment for teaching in batch})]
            facts.deliver(change, Delivery(enrolments=rows, teachings=batch))


def _with_row(teaching: Teaching, x: bytes) -> Teaching:
    return teaching._replace(x=x, x_hash=short_hash(x))


def _converted(old: Reading, samples: list[SampleRow], recipe: Recipe) -> Iterator[Teaching]:
    """Convert embeddings for the new head. If both heads log them alike they are copied, to avoid rounding twice."""
    is_same = all(
        getattr(old.recipe, name) == getattr(recipe, name) for name in ("dtype", "raw", "input_scale", "scale")
    )
    for teaching in map(old.teaching, samples):
        row = np.frombuffer(teaching.x, old.recipe.row_dtype)[None]
        yield teaching if is_same else _with_row(teaching, to_rows(recipe, from_rows(old.recipe, row)).tobytes())


def _embedded(old: Reading, samples: list[SampleRow], folder: Path, settings: Settings) -> Iterator[Teaching]:
    """Embed kept pictures with the new backbone, passing over any that it cannot use."""
    pictures = Samples(lambda: (Sample("", old.picture(sample)) for sample in samples), len(samples))
    embeddings = Encoder(folder, available_threads()).encode(settings, pictures) if samples else ()
    for sample, encoded in zip(samples, embeddings, strict=True):
        if encoded.vector is not None:
            yield _with_row(old.teaching(sample), to_rows(settings.recipe, encoded.vector[None]).tobytes())


def _result(old: Reading, store: Store) -> Rebuilt:
    new = store.state()
    carried = Counter({entry.label: entry.count for entry in new.live})
    left_behind = Counter({entry.label: entry.count for entry in old.state.live}) - carried
    is_alike = _embeds_alike(old.settings, new.settings)
    if left_behind and not carried:
        kept = "embeddings" if is_alike else "pictures, which another backbone needs"
        raise InputError(f"The store has kept none of its {kept}; teach the new one afresh.")
    warnings = []
    if new.settings.strictness != old.settings.strictness:
        warnings.append("The strictness is back at its default, since the scores differ; `pelm tune` sets it.")
    return Rebuilt(dict(carried), dict(left_behind), tuple(warnings))
