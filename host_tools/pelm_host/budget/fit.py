"""A device's limits, and whether a plan stays within them."""

from dataclasses import dataclass, replace
from pathlib import Path

from pelm import InputError
from pelm.limits import MAX_WIDTH
from pelm_host.boards import Board, format_size, parse_size, usual_flash_reserve, usual_ram_reserve
from pelm_host.budget.flash import Flash, inbox_bytes, measure_flash, predict_flash, room_bytes
from pelm_host.budget.plan import Plan, Planner, plan_of_store
from pelm_host.budget.ram import predict_ram

RAM_MARGIN = 0.1
"""The share that is added to the estimate of RAM before it is compared with a limit."""
_COARSE_STEP = 64


@dataclass(frozen=True)
class Limit:
    total_bytes: int
    reserve_bytes: int

    @property
    def available_bytes(self) -> int:
        return self.total_bytes - self.reserve_bytes

    def __str__(self) -> str:
        total, reserve = format_size(self.total_bytes), format_size(self.reserve_bytes)
        return f"{format_size(self.available_bytes)} ({total} less {reserve} for the OS)"


@dataclass(frozen=True)
class Device:
    name: str
    ram: Limit | None
    flash: Limit | None
    cores: int | None


@dataclass(frozen=True)
class Verdict:
    fits: bool
    message: str
    ram_needed_bytes: int


def find_device(
    board: Board | None,
    ram: str | None = None,
    flash: str | None = None,
    ram_reserve: str | None = None,
    flash_reserve: str | None = None,
) -> Device | None:
    """Return the limits that these flags give, if any. A size replaces the board's own."""

    def limit(flag: str, given: str | None, kept: str | None, own: tuple[int | None, int]) -> Limit | None:
        total = own[0] if given is None else parse_size(given, flag)
        if total is None:
            if kept is not None:
                raise InputError(f"{flag}-reserve is taken from a limit; add {flag} or --board.")
            return None
        usual = (usual_ram_reserve if flag == "--ram" else usual_flash_reserve)(total)
        reserve = parse_size(kept, f"{flag}-reserve", zero=True) if kept is not None else own[1] if own[0] else usual
        if reserve >= total:
            raise InputError(
                f"The reserve for the OS, {format_size(reserve)}, takes all of {flag} {format_size(total)}; give "
                f"the device's whole size, or a smaller {flag}-reserve."
            )
        return Limit(total, reserve)

    in_ram = limit("--ram", ram, ram_reserve, (board.ram_bytes, board.ram_reserve_bytes) if board else (None, 0))
    in_flash = limit(
        "--flash", flash, flash_reserve, (board.flash_bytes, board.flash_reserve_bytes) if board else (None, 0)
    )
    name, cores = (board.title, board.cores) if board else ("the device", None)
    return Device(name, in_ram, in_flash, cores) if in_ram or in_flash else None


def ram_needed(plan: Plan) -> int:
    """Return the RAM for a server that goes on learning, or for one command if that takes more, with the margin."""
    ram = predict_ram(plan)
    return round(max(ram.serve, ram.peak) * (1 + RAM_MARGIN))


def flash_needed(plan: Plan, flash: Flash | None = None) -> int:
    return (flash or predict_flash(plan)).total + room_bytes(plan) + inbox_bytes(plan)


def judge(plan: Plan, device: Device, flash: Flash | None = None) -> Verdict:
    """Say whether the plan fits the device. `flash` is a real store's, which replaces the prediction."""
    ram, disk = ram_needed(plan), flash_needed(plan, flash)
    needs = [
        (f"{format_size(needed)} of {kind}", limit, needed <= limit.available_bytes)
        for kind, needed, limit in (("RAM", ram, device.ram), ("flash", disk, device.flash))
        if limit is not None
    ]
    fits = all(ok for *_, ok in needs)
    clauses = ", and ".join(f"{need}, out of {limit}" for need, limit, ok in needs if fits or not ok)
    if fits:
        return Verdict(True, f"It fits {device.name}: it needs about {clauses}.", ram)
    short_of_ram = device.ram is not None and ram > device.ram.available_bytes
    less = "backbone" if short_of_ram else "number of pictures" if plan.recipe.grid else "--keep"
    advice = (
        f"use a smaller --hidden or {less}, or give {'--ram' if short_of_ram else '--flash'} if the device has more"
    )
    return Verdict(False, f"It does not fit {device.name}: it needs about {clauses}; {advice}.", ram)


def largest_hidden(planner: Planner, device: Device) -> int | None:
    """Return the most hidden units that `init` takes and that fit, or None if no head fits."""

    def fits(hidden: int) -> bool:
        try:
            return judge(planner(hidden), device).fits
        except InputError:
            return False

    # No bisection: a wider head checkpoints later, and can take less flash than a narrower one.
    coarse = next(filter(fits, range(MAX_WIDTH, 0, -_COARSE_STEP)), 0)
    return next(filter(fits, range(coarse + _COARSE_STEP - 1, coarse - 1, -1)), None)


def check_store(
    store: Path, board: Board, *, ram: str | None = None, flash: str | None = None, listens: bool = False
) -> Verdict:
    """Whether `board` can serve this store, and go on learning into it."""
    plan, device = replace(plan_of_store(store, board.cores), listens=listens), find_device(board, ram, flash)
    assert device is not None
    return judge(plan, device, measure_flash(store, plan))
