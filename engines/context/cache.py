"""The packed KV cache. Attention reads it through `update`, one dequantised layer at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import Cache, DynamicLayer

from mltop.engines.context.codes import Codes, quantize_keys, quantize_values
from mltop.engines.context.layout import Allocation, CacheShape, Scheme


@dataclass
class _Heads:
    """A layer's heads that have the same bits, and so share their tensors."""

    index: Tensor
    keys: Codes
    values: Codes


class PackedLayer(DynamicLayer):  # type: ignore[misc]
    """`keys` and `values` hold only the window of the newest tokens."""

    is_croppable = False
    keys: Tensor
    values: Tensor

    def __init__(self, bits: Sequence[int], scheme: Scheme, sliding_window: int | None = None) -> None:
        super().__init__()
        self.bits, self.scheme, self.sliding_window = bits, scheme, sliding_window
        self.is_sliding = sliding_window is not None
        self._tokens = 0
        self._span = range(0)
        self._by_width: dict[int, _Heads] = {}

    def update(self, keys: Tensor, values: Tensor, *_args: Any, **_kwargs: Any) -> tuple[Tensor, Tensor]:
        if not self.is_initialized:
            self.lazy_initialization(keys, values)
        self.keys = torch.cat([self.keys, keys], dim=2)
        self.values = torch.cat([self.values, values], dim=2)
        self._tokens += keys.shape[2]
        groups = self._by_width.values()
        everything = (
            self._read([(heads.index, heads.keys) for heads in groups], self.keys),
            self._read([(heads.index, heads.values) for heads in groups], self.values),
        )
        self._advance(self.scheme.packed_span(self._tokens, self.sliding_window))
        return everything

    def get_seq_length(self) -> int:
        return self._tokens

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self._tokens - self._span.start + query_length, self._span.start

    def tensors(self) -> Iterator[Tensor]:
        yield from (self.keys, self.values)
        for heads in self._by_width.values():
            yield from (*heads.keys.tensors, *heads.values.tensors)

    def _read(self, parts: list[tuple[Tensor, Codes]], window: Tensor) -> Tensor:
        packed = len(self._span)
        if not packed:
            return window
        batch, heads, recent, channels = window.shape
        states = window.new_empty(batch, heads, packed + recent, channels)
        for index, codes in parts:
            states[:, :, :packed].index_copy_(1, index, codes.dequantize(window.dtype))
        states[:, :, packed:] = window
        return states

    def _advance(self, span: range) -> None:
        if leaving := span.stop - self._span.stop:
            for width in set(self.bits):
                self._pack(width, self.keys[:, :, :leaving], self.values[:, :, :leaving])
            self.keys, self.values = self.keys[:, :, leaving:].clone(), self.values[:, :, leaving:].clone()
        if blocks := (span.start - self._span.start) // self.scheme.group_size:
            for heads in self._by_width.values():
                heads.keys = heads.keys.without_first(blocks)
                heads.values = heads.values.without_first(blocks)
        self._span = span

    def _pack(self, width: int, keys: Tensor, values: Tensor) -> None:
        held = self._by_width.get(width)
        chosen = [head for head, bits in enumerate(self.bits) if bits == width]
        index = held.index if held else torch.tensor(chosen, device=keys.device)
        new_keys = quantize_keys(keys.index_select(1, index), width, self.scheme)
        new_values = quantize_values(values.index_select(1, index), width, self.scheme)
        if held:
            new_keys, new_values = held.keys.joined(new_keys), held.values.joined(new_values)
        self._by_width[width] = _Heads(index, new_keys, new_values)


def packed_cache(shape: CacheShape, allocation: Allocation, scheme: Scheme) -> Any:
    pairs = zip(allocation, shape.sliding_windows, strict=True)
    return Cache(layers=[PackedLayer(bits, scheme, window) for bits, window in pairs])


def held_bytes(cache: Any) -> int:
    """Of a packed or a plain cache, from the storage behind its tensors, which a view cannot hide."""
    held = (one.tensors() if isinstance(one, PackedLayer) else (one.keys, one.values) for one in cache.layers)
    return sum(tensor.untyped_storage().nbytes() for tensors in held for tensor in tensors)
