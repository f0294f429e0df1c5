"""Masking, and the losses on what was masked (Sahoo et al., 2024).

Noise is drawn on the host, for a whole step at once. Every count is thus known without asking the
device, and a step is the same however it is shared among micro-batches and ranks.
"""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from mltop.engines.train.data.rows import Tokens

_LOWEST_LEVEL = 1e-3  # bounds the weight 1/t
_PLACES_MULTIPLE = 32  # few distinct shapes keep allocators and kernel caches from growing


@dataclass(frozen=True)
class Noise:
    level: NDArray[np.float64]
    """For each row, the probability t with which its tokens were masked."""
    masked: NDArray[np.bool_]

    def __getitem__(self, rows: slice) -> "Noise":
        return Noise(self.level[rows], self.masked[rows])

    def weights(self, objective: str) -> NDArray[np.float64]:
        """For each row, what a masked token's cross-entropy counts in the loss of all these rows."""
        if objective == "elbo":
            return 1 / (self.level * self.masked.size)
        return np.full_like(self.level, 1 / max(int(self.masked.sum()), 1))


def training_noise(rows: int, seq_len: int, seed: int, step: int) -> Noise:
    random = np.random.default_rng([seed, step, *b"noise"])
    level = random.uniform(_LOWEST_LEVEL, 1, rows)
    return Noise(level, random.random((rows, seq_len)) < level[:, None])


def evaluation_noise(rows: int, seq_len: int) -> Noise:
    """The same in every run. Levels are evenly spread, and each row has exactly its share masked.

    That is as true a bound as a coin for each token, whose luck would move the perplexity by a fifth.
    """
    random = np.random.default_rng(0)
    counts = np.ceil((random.permutation(rows) + 0.5) / rows * seq_len)
    return Noise(counts / seq_len, random.random((rows, seq_len)).argsort(axis=1) < counts[:, None])


@dataclass(frozen=True)
class Batch:
    inputs: Tensor
    level: Tensor
    places: Tensor
    targets: Tensor
    weights: Tensor
    """For each place; with a leading axis for several objectives."""

    def loss(self, model: nn.Module) -> Tensor:
        logits = model(self.inputs, self.level, self.places)
        losses = functional.cross_entropy(logits.float(), self.targets, reduction="none")
        return (losses * self.weights).sum(-1)


def make_batch(
    tokens: Tokens, noise: Noise, row_weights: NDArray[np.float64], mask_id: int, device: torch.device
) -> Batch:
    places = np.flatnonzero(noise.masked)
    padded = np.zeros((len(places) // _PLACES_MULTIPLE + 1) * _PLACES_MULTIPLE, np.int64)
    padded[: len(places)] = places
    weights = row_weights[..., padded // tokens.shape[1]].astype(np.float32)
    weights[..., len(places) :] = 0
    inputs = np.where(noise.masked, mask_id, tokens)
    arrays = (inputs, noise.level.astype(np.float32), padded, tokens.ravel()[padded], weights)
    return Batch(*(_send(torch.from_numpy(array), device) for array in arrays))


def _send(tensor: Tensor, device: torch.device) -> Tensor:
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)
