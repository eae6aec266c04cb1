"""A store's account of itself: the cheap `Summary`, and the full `Info`."""

from contextlib import suppress

from pelm.answering.solving import Answering
from pelm.encoding import Encoder
from pelm.errors import MissingExtraError, StoreError
from pelm.results import Info, Kind, Summary
from pelm.settings import Settings
from pelm.store import State, Store, files
from pelm.store.failures import explained


def counts(state: State, kind: Kind) -> dict[str, int]:
    return {entry.label: entry.count for entry in state.live if entry.kind == kind}


def _backbone(settings: Settings) -> str | None:
    backbone = settings.backbone
    return f"{backbone.name} ({backbone.precision} {backbone.format})" if backbone else None


def _input_size(settings: Settings) -> tuple[int, int] | None:
    return (settings.backbone.width, settings.backbone.height) if settings.backbone else None


def summary(state: State, cameras: tuple[int, ...]) -> Summary:
    settings = state.settings
    return Summary(
        classes=counts(state, "thing"),
        background=counts(state, "background"),
        not_this=counts(state, "not_this"),
        revision=state.revision,
        fingerprint=settings.fingerprint,
        backbone=_backbone(settings),
        input_size=_input_size(settings),
        fit=settings.fit,
        dim=settings.recipe.dim,
        strictness=settings.strictness,
        keeps_pictures=settings.keep_pictures,
        cameras=cameras,
    )


def digest(store: Store, answering: Answering) -> tuple[State, str]:
    with store.read() as reading:
        state, parts = reading.state, reading.parts()
    with answering.room(parts.recipe.width), explained(store.folder):
        labels = {number: entry.label for number, entry in state.classes.items()}
        return state, parts.add_up().digest(labels, state.settings.recipe.exact)


def _runtime(encoder: Encoder, settings: Settings) -> str | None:
    """None also where the backbone's file or its runtime is not at hand, since the rest can still be told."""
    with suppress(StoreError, MissingExtraError):
        if embedder := encoder.embedder(settings):
            return embedder.model().runtime
    return None


def info(store: Store, answering: Answering, encoder: Encoder) -> Info:
    with store.read() as reading:
        embeddings, pictures = reading.log.used, reading.header.pictures
    state, sums_digest = digest(store, answering)
    settings, recipe = state.settings, state.settings.recipe
    return Info(
        classes=counts(state, "thing"),
        background=counts(state, "background"),
        not_this=counts(state, "not_this"),
        digest=sums_digest,
        samples=sum(entry.count for entry in state.live),
        embeddings_kept=embeddings,
        pictures_kept=pictures,
        residue=sum(residue.count for residue in state.residues.values()),
        solved=answering.is_solved(state),
        backbone=_backbone(settings),
        runtime=_runtime(encoder, settings),
        input_size=_input_size(settings),
        fit=settings.fit,
        dim=recipe.dim,
        hidden=recipe.hidden,
        width=recipe.width,
        dtype=recipe.dtype,
        readout=recipe.readout,
        seed=recipe.seed,
        **settings.changeable(),
        fingerprint=settings.fingerprint,
        format_version=state.format_version,
        flash_bytes=files.bytes_in(store.folder),
    )
