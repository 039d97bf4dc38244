"""Which device is best. A start, a `--to auto` and an automatic move all choose by this."""

from collections.abc import Iterable

from crane.scheduler.candidates import Candidate
from crane.scheduler.pools.pool import Pool

GAIN = 1.25
"""How much faster a device must be to be worth a move that nobody has asked for."""


def _cost(pool: Pool, candidate: Candidate) -> float:
    return -candidate.share if pool.prefer == "fast" else candidate.price


def ranked(pool: Pool, candidates: Iterable[Candidate], to_start: bool = False) -> list[Candidate]:
    """Best first. An app starts on the first member of a plain list, as its user expects."""
    if to_start and not pool.name and not pool.prefer:
        return sorted(ranked(pool, candidates), key=lambda each: pool.members.index(each.member))
    return sorted(
        candidates,
        key=lambda c: (bool(c.rejection), c.merges, c.would_swap, _cost(pool, c), c.price, c.apps),
    )


def same_model_first(candidates: Iterable[Candidate], model: str) -> list[Candidate]:
    """A replay is likeliest to agree there."""
    return sorted(candidates, key=lambda each: each.device.strip() != model)


def is_no_worse(pool: Pool, candidate: Candidate, current: Candidate | None) -> bool:
    return not current or _cost(pool, candidate) <= _cost(pool, current)


def worth_a_move(pool: Pool, candidate: Candidate, current: Candidate | None) -> bool:
    if current and (candidate.merges or candidate.would_swap):
        return False
    if not current or pool.prefer != "fast":
        return not current or candidate.price < current.price
    return bool(current.share) and candidate.share > GAIN * current.share


def reason(pool: Pool, candidate: Candidate, chosen: Candidate | None) -> str:
    """Why it was chosen, or was not."""
    if candidate is chosen:
        return "the fastest that fits" if pool.prefer == "fast" else "the cheapest that fits"
    if candidate.rejection or not chosen:
        return candidate.rejection or "there was no time to try it"
    if candidate.merges > chosen.merges:
        return "the app's devices would be one there"
    if candidate.would_swap > chosen.would_swap:
        return "the app would be swapped there"
    if pool.prefer == "fast" and candidate.share < chosen.share:
        return "it is slower" if (candidate.speed or 0) < (chosen.speed or 0) else "it is busier"
    if candidate.price > chosen.price:
        return "it costs more"
    if candidate.current:
        return "the app is there now"
    return "it is busier" if candidate.apps > chosen.apps else "it is later in the pool"
