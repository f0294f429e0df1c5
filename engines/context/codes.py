"""Asymmetric min/max quantisation of keys and values, with several codes to a byte."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from mltop.engines.context.layout import Scheme


@dataclass(frozen=True)
class Codes:
    """States of [batch, heads, tokens, channels], held as blocks of `group_size` tokens.

    Each tensor has its blocks in dimension 2, so that joining and dropping are alike for keys and values.
    """

    packed: Tensor
    """uint8 [batch, heads, blocks, tokens, channels × bits / 8]"""
    scales: Tensor
    minima: Tensor
    bits: int
    grouped_shape: tuple[int, ...]
    """Of one block, such that the scales broadcast over it."""

    @property
    def tensors(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.packed, self.scales, self.minima

    def joined(self, newer: Self) -> Self:
        pairs = zip(self.tensors, newer.tensors, strict=True)
        packed, scales, minima = (torch.cat(pair, 2) for pair in pairs)
        return replace(self, packed=packed, scales=scales, minima=minima)

    def without_first(self, blocks: int) -> Self:
        # Clones, because a slice would keep the dropped blocks in memory.
        packed, scales, minima = (tensor[:, :, blocks:].clone() for tensor in self.tensors)
        return replace(self, packed=packed, scales=scales, minima=minima)

    def dequantize(self, dtype: torch.dtype) -> Tensor:
        leading = self.packed.shape[:3]
        codes = _unpack(self.packed, self.bits)
        states = codes.to(dtype).view(*leading, *self.grouped_shape)
        torch.addcmul(self.minima.to(dtype), states, self.scales.to(dtype), out=states)
        return states.view(codes.shape).flatten(2, 3)


def quantize_keys(keys: Tensor, bits: int, scheme: Scheme) -> Codes:
    """Per channel, since a few channels of the keys are far larger than the rest."""
    blocks = keys.unflatten(2, (-1, scheme.group_size))
    return _quantize(blocks, bits, along=3)


def quantize_values(values: Tensor, bits: int, scheme: Scheme) -> Codes:
    """Per token, so that one token's error stays out of the others."""
    blocks = values.unflatten(2, (-1, scheme.group_size))
    return _quantize(blocks.unflatten(4, (-1, scheme.value_group(values.shape[3]))), bits, along=5)


def _quantize(grouped: Tensor, bits: int, along: int) -> Codes:
    half = grouped.dtype if grouped.element_size() == 2 else torch.float16
    largest, top = torch.finfo(half).max, 2**bits - 1
    exact = grouped.float()
    # The codes are chosen for the scales and minima as they are stored, rounding included.
    minima = exact.amin(along, keepdim=True).clamp_(-largest, largest).to(half)
    scales = ((exact.amax(along, keepdim=True) - minima) / top).clamp_(0, largest).to(half)
    codes = ((exact - minima) / scales).nan_to_num_(0).round_().clamp_(0, top).to(torch.uint8)
    return Codes(_pack(codes.flatten(4), bits), scales, minima, bits, tuple(grouped.shape[3:]))


def _pack(codes: Tensor, bits: int) -> Tensor:
    """A byte holds one channel from each half or quarter, so that unpacking moves whole runs."""
    first, *others = codes.chunk(8 // bits, dim=-1)
    packed = first.clone(memory_format=torch.contiguous_format)
    for place, part in enumerate(others, start=1):
        packed |= part << (place * bits)
    return packed


def _unpack(packed: Tensor, bits: int) -> Tensor:
    if bits == 8:
        return packed
    return torch.cat([(packed >> shift) & (2**bits - 1) for shift in range(0, 8, bits)], dim=-1)
