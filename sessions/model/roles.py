"""Which series fill the standard panes."""

from collections.abc import Collection, Mapping

ROLES = ("train_loss", "eval_loss", "latency", "memory", "throughput", "tokens")

_USUAL = {"train_loss": ("train/loss", "loss"), "eval_loss": ("eval/loss", "eval_loss", "val_loss")}


def assign_roles(names: Collection[str], declared: Mapping[str, str | None]) -> dict[str, str | None]:
    """Every role, with its series or None. What the source declares wins over a guess from the names."""
    guessed = {role: next((name for name in _USUAL.get(role, ()) if name in names), None) for role in ROLES}
    return {**guessed, **declared}
