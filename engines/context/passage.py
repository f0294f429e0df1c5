"""The real text that fills the cache. None of it is in the built-in calibration text."""

from pydoc_data.topics import topics
from typing import Any

from mltop.engines.backends.tokenizer import leading_tokens
from mltop.engines.bench.texts import evaluation_text, repeated


def passage_tokens(tokenizer: Any, count: int) -> list[int]:
    """mltop's evaluation text, then Python's language reference: about 100,000 tokens before it repeats."""
    # The topics quote each other, and copying a passage is too easy a test of a cache.
    paragraphs = dict.fromkeys(part for topic in topics.values() for part in topic.split("\n\n"))
    return repeated(leading_tokens(tokenizer, "\n\n".join([evaluation_text(), *paragraphs]), count), count)
