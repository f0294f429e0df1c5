"""The `gemm` layout: eight 4-bit codes to a word, for neighbouring outputs, interleaved."""

from dataclasses import dataclass

import torch
from torch import Tensor

CODES_PER_WORD = 8
# Nibbles from low to high hold columns 0, 2, 4, 6, 1, 3, 5, 7. These are the shifts of columns 0 to 7.
_SHIFTS = (0, 16, 4, 20, 8, 24, 12, 28)


@dataclass(frozen=True)
class GemmWeight:
    qweight: Tensor
    """int32 [inputs, outputs / 8]"""
    qzeros: Tensor
    """int32 [groups, outputs / 8]"""
    scales: Tensor
    """[groups, outputs]"""

    @property
    def inputs(self) -> int:
        return self.qweight.shape[0]

    @property
    def outputs(self) -> int:
        return self.scales.shape[1]

    @property
    def group_size(self) -> int:
        return self.inputs // self.scales.shape[0]

    def dequantize(self, dtype: torch.dtype) -> Tensor:
        """[inputs, outputs], which is the transpose of a `Linear`'s weight."""
        codes = unpack(self.qweight).view(-1, self.group_size, self.outputs)
        steps = codes.sub_(unpack(self.qzeros)[:, None]).to(dtype)
        return steps.mul_(self.scales[:, None]).view(self.inputs, self.outputs)


def unpack(words: Tensor) -> Tensor:
    """int32 [rows, columns / 8] to int32 [rows, columns]."""
    shifts = torch.tensor(_SHIFTS, dtype=torch.int32, device=words.device)
    return (words[..., None] >> shifts).bitwise_and_(0xF).flatten(-2)
