"""How a checkpoint says that it is quantised."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

_BITS_KEYS = ("bits", "w_bit", "nbits", "num_bits")
_BITS_IN_NAME = re.compile(r"(?:fp|int|nf|\bw)(\d{1,2})", re.IGNORECASE)


@dataclass(frozen=True)
class Quantisation:
    method: str
    bits: float | None
    group_size: int | None = None

    @property
    def label(self) -> str:
        """awq4, mlx8, fp8."""
        name = {"bitsandbytes": "bnb", "compressed-tensors": "ct"}.get(self.method, self.method)
        return name if self.bits is None or name[-1:].isdigit() else f"{name}{self.bits:g}"


def read_quantisation(config: Mapping[str, Any]) -> Quantisation | None:
    if isinstance(settings := config.get("quantization"), dict) and "bits" in settings:
        return _from_settings("mlx", settings)
    for holder in (config, config.get("text_config")):
        for key in ("quantization_config", "compression_config"):
            if isinstance(holder, Mapping) and isinstance(settings := holder.get(key), dict) and settings:
                return _from_settings(_method(settings), settings)
    return None


def _method(settings: Mapping[str, Any]) -> str:
    if settings.get("quant_method"):
        return str(settings["quant_method"]).lower()
    if "load_in_4bit" in settings or "load_in_8bit" in settings:
        return "bitsandbytes"
    if "desc_act" in settings:
        return "gptq"
    return "awq" if "w_bit" in settings or "zero_point" in settings else "unknown"


def _from_settings(method: str, settings: Mapping[str, Any]) -> Quantisation:
    group = settings.get("group_size", settings.get("q_group_size"))
    return Quantisation(method, _bits(method, settings), group if type(group) is int else None)


def _bits(method: str, settings: Mapping[str, Any]) -> float | None:
    for bits in (4, 8):
        if settings.get(f"load_in_{bits}bit"):
            return bits
    if stated := _stated_bits(settings, depth=3):
        return stated
    names = (method, *(settings.get(key) for key in ("quant_algo", "quant_type", "weights")))
    named = _BITS_IN_NAME.search(" ".join(name for name in names if isinstance(name, str)))
    return int(named[1]) if named else None


def _stated_bits(settings: Mapping[str, Any], depth: int) -> float | None:
    """compressed-tensors and HQQ state them a few levels down, beside those of the activations."""
    for key in _BITS_KEYS:
        if type(bits := settings.get(key)) in (int, float) and 1 <= settings[key] <= 32:
            return bits
    nested = [one for key, one in settings.items() if isinstance(one, dict) and "activation" not in key]
    return next(filter(None, (_stated_bits(one, depth - 1) for one in nested)), None) if depth else None
