"""A model whose KV cache dwarfs its weights."""

from tests.support.models import tiny_model


def cache_heavy_model(folder):
    """67 MB of weights, and in float32 a plain cache of 1 MiB a token."""
    heads = {"num_attention_heads": 32, "num_key_value_heads": 32, "head_dim": 128}
    return tiny_model(folder, num_hidden_layers=32, hidden_size=32, intermediate_size=32, **heads)
