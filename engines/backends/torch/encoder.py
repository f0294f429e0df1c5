"""Embeds one text with any transformers backbone."""

from collections.abc import Sequence
from typing import Any

import torch

from mltop.engines.backends.interface import Vector
from mltop.engines.backends.pooling import Pooling, normalised
from mltop.engines.backends.torch.device import Device
from mltop.engines.backends.torch.loading import dtype_name


class TorchEncoder:
    def __init__(self, model: Any, tokenizer: Any, device: Device, kernel: str, pooling: Pooling) -> None:
        self.model = model.get_encoder() if model.config.is_encoder_decoder else model
        self.model.config.use_cache = False
        self.tokenizer, self.kernel, self.dtype = tokenizer, kernel, dtype_name(model)
        self._device, self._pooling = device, pooling

    @torch.inference_mode()
    def encode(self, tokens: Sequence[int]) -> Vector:
        states = self.model(torch.tensor([tokens], device=self._device.torch)).last_hidden_state[0]
        parts = [_pool(states, mode).float() for mode in self._pooling]
        return normalised(torch.cat(parts).cpu().numpy())


def _pool(states: torch.Tensor, mode: str) -> torch.Tensor:
    match mode:
        case "cls":
            return states[0]
        case "max":
            return states.amax(0)
        case "mean":
            return states.mean(0, dtype=torch.float32)
    return states[-1]
