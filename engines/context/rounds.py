"""The rounds of a context benchmark."""

from dataclasses import dataclass, replace
from typing import Any

from mltop.engines.bench.jobs import Round
from mltop.engines.context.config import ContextConfig
from mltop.engines.context.layout import Allocation, CacheShape, average_bits


@dataclass(frozen=True, kw_only=True)
class ContextRound(Round):
    context: int
    shape: CacheShape
    allocation: Allocation
    with_plain: bool = True


def context_rounds(
    config: ContextConfig, shape: CacheShape | None, allocation: Allocation | None
) -> list[Round]:
    """For a model that failed before its shape or bits were known, the rounds only name its rows."""
    rounds: list[Round] = []
    for context in sorted(set(config.contexts or ())):
        fields: dict[str, Any] = {"context": context, "chunk_size": config.chunk_size}
        common: dict[str, Any] = {"key": f"context {context}", "size": (context,), "positions": context}
        if shape:
            fields["kv_fp16_bytes"] = shape.fp16_bytes(context)
            fields["kv_int8_bytes"] = shape.packed_bytes(context, shape.uniform(8), config.scheme)
        if shape and allocation:
            fields["average_bits"] = average_bits(allocation)
            common |= {"context": context, "shape": shape, "allocation": allocation}
            # Attention's share of the work grows with the context, and is about half at 16,000 tokens.
            rounds.append(ContextRound(fields=fields, cost=context * (1 + context / 16_000), **common))
        else:
            rounds.append(Round(fields=fields, **common))
    return rounds


def packed_only(round: Round) -> Round | None:
    """What is left to try of a round that ran out of memory."""
    return replace(round, with_plain=False) if isinstance(round, ContextRound) and round.with_plain else None
