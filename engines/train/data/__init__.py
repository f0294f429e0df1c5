"""From a corpus to rows of tokens. Nothing here imports torch."""
