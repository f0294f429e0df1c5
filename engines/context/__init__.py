"""`mltop bench context`: long contexts, with a plain and a packed KV cache."""
