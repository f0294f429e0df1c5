"""Reads a model's cache shape from its transformers config, and refuses caches that cannot be packed."""

from typing import Any

from transformers.cache_utils import get_layer_types_and_kwargs

from mltop.engines.backends.checkpoint import position_limit
from mltop.engines.context.layout import WIDTHS, CacheShape
from mltop.sessions.errors import InputError

_SUPPORTED = ("full_attention", "sliding_attention")
# A config's field, and what the model has if that is set.
_REFUSED = {
    "kv_lora_rank": "latent attention",
    "num_kv_shared_layers": "layers that share a cache",
    "is_encoder_decoder": "cross-attention to an encoder",
    "cross_attention_layers": "cross-attention layers",
}


def cache_shape(model_config: Any, element_bytes: int) -> CacheShape:
    config = model_config.get_text_config(decoder=True)
    for field, feature in _REFUSED.items():
        if getattr(config, field, None) or getattr(model_config, field, None):
            raise _refusal(config, f"{feature} ({field})")
    kinds, settings = get_layer_types_and_kwargs(config)
    if others := sorted(set(kinds) - set(_SUPPORTED)):
        raise _refusal(config, f"{' and '.join(others)} layers")
    if not getattr(config, "num_attention_heads", None):
        raise _refusal(config, "no attention layers")
    sizes = {_head_sizes(layer) for layer in config.per_layer_config}
    if len(sizes) > 1:
        raise _refusal(config, "layers whose KV heads differ in number or size")
    [(kv_heads, head_dim)] = sizes
    if head_dim * WIDTHS[0] % 8:
        raise _refusal(config, f"heads of {head_dim} channels, which do not fill whole bytes")
    return CacheShape(
        kv_heads=kv_heads,
        head_dim=head_dim,
        sliding_windows=[layer.get("sliding_window") for layer in settings],
        position_limit=position_limit(config.to_dict()),
        element_bytes=element_bytes,
    )


def _head_sizes(config: Any) -> tuple[int, int]:
    heads = config.num_attention_heads
    # Falcon and GPTBigCode say in a way of their own that all heads share one key and value.
    shared = getattr(config, "multi_query", False) and not getattr(config, "new_decoder_architecture", False)
    kv_heads = 1 if shared else getattr(config, "num_key_value_heads", None) or heads
    return kv_heads, getattr(config, "head_dim", None) or config.hidden_size // heads


def _refusal(config: Any, feature: str) -> InputError:
    return InputError(
        f"This {config.model_type} model has {feature}. The packed cache supports only full and "
        "sliding-window attention; `mltop bench decode` measures other models."
    )
