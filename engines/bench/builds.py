"""The table that ends a comparison: one row for each build."""

from collections.abc import Sequence
from statistics import median
from typing import Any

from mltop.engines.bench.jobs import Model
from mltop.engines.catalogue.describe import describe
from mltop.sessions.model.facts import Row
from mltop.sessions.model.table import Column, TableSpec
from mltop.sessions.reporting.reporter import Reporter


def report_builds(report: Reporter, models: Sequence[Model], rows: Sequence[Row], spec: TableSpec) -> None:
    """Speed and peak are medians over the passes, in the last round that every working build finished."""
    good = [row for row in rows if row["status"] == "ok"]
    if len(models) < 2 or not good:
        return
    rounds = list(dict.fromkeys(row["round"] for row in good))
    # max keeps the first of equals, so going backwards prefers the largest round.
    chosen = max(
        reversed(rounds), key=lambda name: len({row["model"] for row in good if row["round"] == name})
    )
    figures = (*spec.with_role("memory")[:1], *spec.with_role("speed")[:1], *spec.with_role("quality"))
    builds = [
        _build(model, [row for row in rows if (row["model"], row["round"]) == (model.label, chosen)], figures)
        for model in models
    ]
    own = (
        Column("model", "Build"),
        Column("size_bytes", "Size", "bytes"),
        Column("bits_per_weight", "Bits/w"),
    )
    report.table(f"Builds, at {chosen}", TableSpec((*own, *figures)), builds)


def bits_per_weight(model: Model) -> float | None:
    """As stored: with the scales, and the layers that were left unquantised."""
    stored = describe(model.folder)
    return 8 * stored.size_bytes / stored.parameters if stored.size_bytes and stored.parameters else None


def _build(model: Model, rows: Sequence[Row], figures: Sequence[Column]) -> dict[str, Any]:
    good = [row for row in rows if row["status"] == "ok"]
    build: dict[str, Any] = {
        "model": model.label,
        "status": "ok" if good else rows[0]["status"] if rows else "skipped",
    }
    if not model.problem:
        build |= {"size_bytes": describe(model.folder).size_bytes, "bits_per_weight": bits_per_weight(model)}
    for column in figures:
        values = [value for row in good if (value := column.value(row)) is not None]
        build[column.key] = median(values) if values else None
    if any(row.get("below_min_cosine") for row in good):
        build["reason"] = "below --min-cosine"
    return build
