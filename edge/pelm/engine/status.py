"""What a store says of itself: the cheap `Summary`, and the full `Info`."""

from contextlib import suppress
from typing import Any

from pelm.engine.encoder import Encoder
from pelm.engine.local import Engine
from pelm.errors import MissingExtraError, StoreError
from pelm.results import Info, Kind, Summary
from pelm.settings import Settings
from pelm.store import State, files


def counts(state: State, kind: Kind) -> dict[str, int]:
    return {entry.label: entry.count for entry in state.live if entry.kind == kind}


def _shared_fields(state: State) -> dict[str, Any]:
    settings, backbone, framing = state.settings, state.settings.backbone, state.settings.framing
    return {
        "classes": counts(state, "thing"),
        "background": counts(state, "background"),
        "not_this": counts(state, "not_this"),
        "fingerprint": settings.fingerprint,
        "task": settings.task,
        "backbone": backbone and f"{backbone.name} ({backbone.precision} {backbone.format})",
        "input_size": framing and (framing.width, framing.height),
        "fit": settings.fit,
        "dim": settings.recipe.dim,
    }


def summary(state: State, cameras: tuple[int, ...], inbox: int) -> Summary:
    settings = state.settings
    return Summary(
        **_shared_fields(state),
        revision=state.revision,
        strictness=settings.strictness,
        step=settings.backbone.step if settings.backbone else 0,
        keeps_pictures=settings.keep_pictures,
        cameras=cameras,
        regions=tuple(state.regions.values()),
        squares=dict(state.squares),
        inbox=inbox,
    )


def _runtime(encoder: Encoder, settings: Settings) -> str | None:
    """Name the backbone's runtime. None if its file or runtime is missing, since the rest can still be told."""
    with suppress(StoreError, MissingExtraError):
        if embedder := encoder.embedder(settings):
            return embedder.model().runtime
    return None


def info(engine: Engine) -> Info:
    with engine.store.read() as reading:
        embeddings, pictures = reading.log.used, reading.header.pictures
    state, sums_digest = engine.store.digest(engine.workspace.room)
    settings, recipe = state.settings, state.settings.recipe
    return Info(
        **_shared_fields(state),
        digest=sums_digest,
        samples=state.samples,
        embeddings_kept=embeddings,
        pictures_kept=pictures,
        residue=sum(residue.count for residue in state.residues.values()),
        solved=engine.solutions.is_solved(state),
        runtime=_runtime(engine.encoder, settings),
        hidden=recipe.hidden,
        width=recipe.width,
        dtype=recipe.dtype,
        readout=recipe.readout,
        seed=recipe.seed,
        **settings.changeable(),
        format_version=state.format_version,
        flash_bytes=files.bytes_in(engine.store.folder),
    )
