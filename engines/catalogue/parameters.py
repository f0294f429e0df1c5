"""Counts a model's parameters: exactly from its tensors' headers, or roughly from its config."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from mltop.engines.catalogue.architecture import Architecture

Tensors = Mapping[str, Mapping[str, Any]]
"""By name, each with `dtype`, `shape` and `data_offsets`, as a safetensors header lists them."""

_BUFFERS = re.compile(r"\.(masked_bias|inv_freq|position_ids|num_batches_tracked|running_mean|running_var)$")
_SCALES_AND_ZEROS = re.compile(
    r"(\.(scales|biases|qzeros|g_idx|SCB|weight_format|[kv]_scale)"
    r"|\.weight\..+|\.(weight|input)_(\w*scale\w*|shape|zero_point|g_idx)|_proj_scales)$"
)
_PACKED = ("qweight", "weight_packed", "_blocks")
_WORD_BITS = {"U8": 8, "I8": 8, "I32": 32, "U32": 32}
_FLOATS = {"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16"}
_PLAIN_MLP = ("gpt2", "gptj", "gpt_neo", "gpt_neox", "gpt_bigcode", "opt", "bloom", "falcon", "phi", "mpt")
_UNTIED = ("llama", "mistral", "mixtral", "qwen", "phi", "gptj", "gpt_neox", "gpt_oss", "deepseek", "olmo")


def weights_among(tensors: Tensors, config: Mapping[str, Any]) -> Tensors:
    """The parameters and their scales, without the buffers or the second copy of a tied head."""
    tied = Architecture(config).settings.get("tie_word_embeddings") is True
    tied = tied and any("embed" in name or "wte" in name for name in tensors)
    weights = {}
    for name, tensor in tensors.items():
        is_mask = name.endswith(".bias") and len(tensor["shape"]) == 4
        if not (is_mask or _BUFFERS.search(name) or (tied and "lm_head.weight" in name)):
            weights[name] = tensor
    return weights


def count_bytes(weights: Tensors) -> int:
    return sum(int(end) - int(start) for start, end in (one["data_offsets"] for one in weights.values()))


def count_parameters(weights: Tensors, config: Mapping[str, Any], bits: float | None) -> int:
    return sum(
        round(math.prod(tensor["shape"]) * _values_per_word(name, weights, config, bits))
        for name, tensor in weights.items()
        if not _SCALES_AND_ZEROS.search(name)
    )


def _values_per_word(name: str, tensors: Tensors, config: Mapping[str, Any], bits: float | None) -> float:
    word_bits, layer = _WORD_BITS.get(tensors[name]["dtype"]), name.removesuffix(".weight")
    if not word_bits or not bits:
        return 1
    if f"{layer}.scales" in tensors:
        mixed = config.get("quantization")  # MLX lists the layers that have bits of their own
        own = mixed.get(layer) or mixed.get(f"model.{layer}") if isinstance(mixed, dict) else None
        return word_bits / float(own.get("bits", bits) if isinstance(own, dict) else bits)
    return word_bits / bits if name.endswith(_PACKED) or f"{name}.absmax" in tensors else 1


def main_dtype(tensors: Tensors) -> str | None:
    """The floating-point type that holds most values."""
    counts: Counter[str] = Counter()
    for tensor in tensors.values():
        if tensor["dtype"] in _FLOATS:
            counts[_FLOATS[tensor["dtype"]]] += math.prod(tensor["shape"])
    return counts.most_common(1)[0][0] if counts else None


def estimate_parameters(model: Architecture) -> int | None:
    """The language model's matrices. Biases and norms are left out; recurrent layers count as attention."""
    layers, width, vocabulary = model.layers, model.number("width"), model.number("vocabulary")
    if not (layers and width and vocabulary and model.kv_heads) or model.settings.get("is_encoder_decoder"):
        return None
    tied = model.settings.get("tie_word_embeddings", not model.kind.startswith(_UNTIED))
    learned = model.kind in ("gpt2", "opt", "gpt_neo", "mpnet") or _is_bert(model)
    limit = model.number("max_position_embeddings") or model.number("n_positions") or 0
    positions = limit if learned else 0
    embeddings = (vocabulary * (1 if tied else 2) + positions) * width
    return embeddings + layers * _attention(model, width) + _feed_forward(model, width, layers)


def _is_bert(model: Architecture) -> bool:
    return "bert" in model.kind and model.kind not in ("modernbert", "nomic_bert")


def _attention(model: Architecture, width: int) -> int:
    heads = model.number("heads") or 0
    if rank := model.number("kv_lora_rank"):
        rope, plain, value, query_rank = (
            model.number(key) or 0
            for key in ("qk_rope_head_dim", "qk_nope_head_dim", "v_head_dim", "q_lora_rank")
        )
        queries = heads * (rope + plain)
        query = query_rank * (width + queries) if query_rank else width * queries
        return query + width * (rank + rope) + rank * heads * (plain + value) + heads * value * width
    return 2 * width * (heads + (model.kv_heads or 0)) * (model.head_dim or 0)


def _feed_forward(model: Architecture, width: int, layers: int) -> int:
    gated = not (model.kind in (*_PLAIN_MLP, "starcoder2", "mpnet") or _is_bert(model))
    per_unit, inner = width * (3 if gated else 2), model.number("inner") or 4 * width
    experts = model.number("experts")
    if not experts:
        return layers * per_unit * inner
    expert = model.number("moe_intermediate_size") or inner
    shared = model.number("n_shared_experts") or model.number("num_shared_experts") or 0
    units = (experts + shared) * expert + (model.number("shared_expert_intermediate_size") or 0)
    dense = min(model.number("first_k_dense_replace") or 0, layers)
    return per_unit * (dense * inner + (layers - dense) * units)
