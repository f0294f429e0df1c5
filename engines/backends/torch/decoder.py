"""Greedy decoding with any transformers language model."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch

from mltop.engines.backends.interface import Tokens, Vector
from mltop.engines.backends.torch.device import Device
from mltop.engines.backends.torch.loading import dtype_name
from mltop.sessions.errors import InputError

# transformers renamed it; remote code and state-space models keep other names.
_CACHE_NAMES = ("cache", "past_key_values", "cache_params")


class TorchDecoder:
    fused = False

    def __init__(self, model: Any, tokenizer: Any, device: Device, kernel: str = "") -> None:
        self.model, self.tokenizer, self.kernel = model, tokenizer, kernel
        self.vocab_size = int(model.config.get_text_config().vocab_size)
        self.dtype = dtype_name(model)
        self._device = device
        accepted = inspect.signature(model.forward).parameters
        self._cache_name = next((name for name in _CACHE_NAMES if name in accepted), _CACHE_NAMES[0])
        self._options = {"use_cache": True} | ({"logits_to_keep": 1} if "logits_to_keep" in accepted else {})
        self._cache: Any = None
        self.tokens: torch.Tensor | None = None
        """What the next step reads: the prompts, and then the tokens that were just picked."""

    def start(self, prompts: Tokens) -> None:
        self._cache, self.tokens = None, torch.from_numpy(prompts).to(self._device.torch)
        self._device.synchronize()

    @torch.inference_mode()
    def step(self) -> None:
        output = self.model(self.tokens, **{self._cache_name: self._cache}, **self._options)
        self._cache = next((output[name] for name in _CACHE_NAMES if name in output), None)
        if self._cache is None:
            # Each step would see a one-token context, and be far too quick.
            raise InputError(f"{type(self.model).__name__} keeps no cache, so it cannot decode step by step.")
        self.tokens = output.logits[:, -1:].argmax(-1)
        self._device.synchronize()

    def cached_tokens(self) -> int | None:
        try:
            return int(self._cache.get_seq_length()) or None
        except (AttributeError, ValueError):  # a recurrent state has no length
            return None

    def release(self) -> None:
        self._cache = self.tokens = None

    @torch.inference_mode()
    def losses(self, tokens: Sequence[int]) -> Vector:
        ids = torch.tensor([tokens], device=self._device.torch)
        logits = self.model(ids, use_cache=False).logits[0, :-1].float()
        return torch.nn.functional.cross_entropy(logits, ids[0, 1:], reduction="none").cpu().numpy()
