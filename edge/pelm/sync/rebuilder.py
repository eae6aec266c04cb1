"""`rebuild`: a new store, with another head or backbone, from an old one's kept embeddings or pictures.

Samples keep their ids, and corrections come along. So stores that were rebuilt alike can go on syncing.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from pelm import limits
from pelm.backbone.embedder import available_threads, describe
from pelm.batches import Progress, counted
from pelm.disk import resolved
from pelm.engine.encoder import Encoder
from pelm.errors import Argument, ConsentError, InputError
from pelm.head.hidden import from_rows, to_rows
from pelm.head.recipe import Recipe
from pelm.inputs.samples import Sample
from pelm.inputs.sources import PathName, Samples
from pelm.results import Rebuilt
from pelm.settings import Settings
from pelm.setup import Setup
from pelm.store import Change, Reading, Store, files, regions
from pelm.store.failures import explained_temporary
from pelm.store.ingest import batches, visible
from pelm.store.recovery import backup
from pelm.store.recovery.backup import install
from pelm.store.rows import SampleRow, Teaching, parent_of, short_hash
from pelm.store.store import check_vacant
from pelm.sync import facts
from pelm.sync.facts import Delivery
from pelm.sync.peer import Endpoint, Peer
from pelm.sync.plan import describe_counts
from pelm.tasks import task_for


def setup_of(target: Endpoint) -> Setup:
    """Return a target's `init` options. `backbone` is None, which `rebuild` takes as the target's own."""
    peer = Peer(target)
    settings = peer.settings()
    recipe = settings.recipe
    changeable = {key: value for key, value in settings.changeable().items() if key != "strictness"}
    if recipe.grid is not None:
        return Setup(task=settings.task, hidden=recipe.hidden, dtype=recipe.dtype, seed=recipe.seed, **changeable)
    is_float_by_choice = not (recipe.exact or recipe.raw or any(layer.weights == "uniform" for layer in recipe.layers))
    setup = Setup(
        dim=None if settings.backbone else recipe.dim,
        hidden=None if settings.backbone and recipe.hidden == Setup().hidden_for(recipe.dim) else recipe.hidden,
        dtype="float32" if is_float_by_choice else None,
        readout=recipe.readout,
        seed=recipe.seed,
        # Cropping was the default of older releases, not a choice, so another backbone sees the whole frame.
        fit=None if peer.hello.is_from_older_format and settings.fit == "crop" else settings.fit,
        direct_link=recipe.direct_link,
        raw=recipe.raw and recipe.scale is None,
        divide_by=1.0 if recipe.exact or recipe.scale else 1 / recipe.input_scale,
        c=recipe.c,
        scale=recipe.scale,
        **changeable,
    )
    if not recipe.layers:
        return setup
    return replace(
        setup, depth=len(recipe.layers), activation=recipe.layers[0].activation, weights=recipe.layers[0].weights
    )


def rebuild(
    target: Endpoint, new: PathName, setup: Setup, progress: Progress | None = None, force: bool = False
) -> Rebuilt:
    """Make a new store from a target, which is only read. The new store appears whole or not at all.

    Without `force`, it is refused if some samples cannot come along.
    """
    folder = resolved(new)
    check_vacant(folder)
    with files.scratch_folder() as scratch:
        target.backup(scratch / "backup", backbone=setup.backbone_file is None)
        with backup.snapshot(scratch / "backup", with_backbone=True) as copy, copy.read() as old:
            backbone = setup.backbone_file or backup.backbone_in(old.folder, old.settings)
            settings = _new_settings(old, setup, backbone)
            is_alike = _embeds_alike(old.settings, settings)
            pictured = {sample.hash for sample in old.all_samples() if sample.picture}
            samples = [one for one in old.all_samples() if _can_carry(one, pictured, is_alike)]
            files_carried = {(old.label_of(sample) or "", sample.hash) for sample in samples}
            _left_behind(old, Counter(label for label, _ in files_carried), is_alike, force)
            # Every picture comes along, even into less room. The limit then holds for new ones.
            roomy = replace(settings, picture_room=limits.MAX_BACKUP_BYTES)
            with explained_temporary(), Store.create(scratch / "store", roomy, backbone) as store:
                _carry(old, samples, store, progress)
                with store.write() as change:
                    _finish(old, change, settings.picture_room)
            with Store(scratch / "store") as store, store.read() as made:
                carried = Counter({entry.label: entry.count for entry in made.state.live})
                left_behind = _left_behind(old, carried, is_alike, force)
                install(folder, made, backbone)
                return Rebuilt(visible(made, carried), left_behind, _warnings(old, made))


def _finish(old: Reading, change: Change, picture_room: int) -> None:
    change.put_settings(replace(change.settings, picture_room=picture_room))
    change.trims = True
    regions.take(change, regions.rows(old).values())
    for camera, box in old.state.squares.items():
        regions.set_square(change, camera, box)


def _can_carry(sample: SampleRow, pictured: set[bytes], is_alike: bool) -> bool:
    """Whether its embedding will serve, or there is a picture to embed again: its own, or the one that it marks."""
    return bool(sample.picture or parent_of(sample.hash) in pictured or (is_alike and sample.slot))


def _new_settings(store: Reading, setup: Setup, backbone: Path | None) -> Settings:
    old = store.settings
    if setup.task != old.task:
        raise InputError(f"The store's task is {old.task}, which a rebuild keeps; leave out ", Argument("task"), ".")
    if old.backbone is None and backbone is not None:
        raise InputError("A store of vectors has no pictures for a backbone; leave out ", Argument("backbone"), ".")
    if old.backbone is not None and backbone is None:
        raise InputError("The backup was made without its backbone; give ", Argument("backbone"), ".")
    if old.backbone is None and setup.dim is None:
        setup = replace(setup, dim=old.recipe.dim)
    settings = task_for(setup.settings(describe(backbone) if backbone else None)).rescaled(store)
    if setup.fit is None and _embeds_alike(old, with_old_fit := replace(settings, fit=old.fit)):
        settings = with_old_fit
    if old.backbone is None and settings.recipe.dim != old.recipe.dim:
        raise InputError(f"The store's vectors have {old.recipe.dim:,} values; leave out ", Argument("dim"), ".")
    if settings.recipe.raw and not old.recipe.raw:
        raise InputError("The store has kept only the directions of its vectors; teach a raw or scaled store afresh.")
    if old.features and settings.features and sorted(old.features) != sorted(settings.features):
        odd = min(set(old.features) ^ set(settings.features), default=old.features[0])
        raise InputError(
            f"The new scale and the store differ in the column {odd!r}; scale from a table of its columns."
        )
    is_alike = _embeds_alike(old, settings)
    return replace(settings, strictness=old.strictness, usual_length=old.usual_length) if is_alike else settings


def _embeds_alike(old: Settings, new: Settings) -> bool:
    def embedding(settings: Settings) -> object:
        cells = settings.recipe.grid and (settings.recipe.grid, settings.recipe.dtype)
        return settings.backbone and (settings.backbone.source, settings.backbone.identity(), settings.fit, cells)

    return embedding(old) == embedding(new)


def _carry(old: Reading, samples: list[SampleRow], store: Store, progress: Progress | None) -> None:
    settings, enrolments = store.state().settings, old.enrolments()
    with store.write() as change:
        facts.deliver(change, Delivery(old.header.clock, list(old.identities.values()), list(old.all_tombstones())))
    is_alike = _embeds_alike(old.settings, settings)
    logged = [sample for sample in samples if is_alike and sample.slot]
    pictured = [sample for sample in samples if sample.picture and not (is_alike and sample.slot)]
    teachings = chain(_converted(old, logged, settings.recipe), _embedded(old, pictured, store.folder, settings))
    for batch in batches(counted(teachings, len(samples), progress)):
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
    if is_same:
        yield from old.teachings(samples)
        return
    names = recipe.scale.features if recipe.scale and old.settings.features else ()
    columns = [old.settings.features.index(name) for name in names] or slice(None)
    for teaching in old.teachings(samples):
        vector = from_rows(old.recipe, np.frombuffer(teaching.x, old.recipe.row_dtype)[None])
        yield _with_row(teaching, to_rows(recipe, vector[:, columns]).tobytes())


def _embedded(old: Reading, samples: list[SampleRow], folder: Path, settings: Settings) -> Iterator[Teaching]:
    """Embed kept pictures with the new backbone, passing over any that it cannot use."""
    pictures = Samples(lambda: (Sample("", old.picture(sample)) for sample in samples), len(samples))
    embeddings = Encoder(folder, available_threads()).encode(settings, pictures) if samples else ()
    for sample, encoded in zip(samples, embeddings, strict=True):
        if encoded.vector is not None:
            for row, x in task_for(settings).reembedded(old, sample, encoded):
                yield _with_row(old.teaching(row), x)


def _left_behind(old: Reading, carried: Counter[str], is_alike: bool, force: bool) -> dict[str, int]:
    left = Counter({entry.label: entry.count for entry in old.state.live}) - carried
    kept = "embeddings" if is_alike else "pictures, which another backbone needs"
    if left and not carried:
        raise InputError(f"The store has kept none of its {kept}; teach the new one afresh.")
    if left and not force:
        raise ConsentError(f"The new store would lack {describe_counts(left)}, as this one has not kept their {kept}.")
    return dict(left)


def _warnings(old: Reading, new: Reading) -> tuple[str, ...]:
    warnings = []
    if new.settings.strictness != old.settings.strictness:
        warnings.append("The strictness is back at its default, since the scores differ; `pelm tune` sets it.")
    if new.header.pictures and not new.has_room_for_picture(0):
        warnings.append("The kept pictures take more than `picture_room`, so no new ones are kept until it is raised.")
    return tuple(warnings)
