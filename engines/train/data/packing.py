"""Turns documents into one long run of tokens, a batch at a time, so that memory stays flat."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from mltop.engines.train.data.vocabulary import Vocabulary

_BATCH_CHARACTERS = 2**19
_PIECE_CHARACTERS = 2**16

Piece = tuple[str, bool]
"""Text, and whether its document ends with it."""


@dataclass
class Tally:
    tokens: int = 0
    documents: int = 0
    cut_documents: int = 0
    digest: str = ""
    """Of the tokens themselves, so that a corpus that was only touched or copied counts as the same."""


def token_type(vocab_size: int) -> str:
    return "<u2" if vocab_size <= 2**16 else "<u4"


def pack(
    documents: Iterable[str],
    vocabulary: Vocabulary,
    file: BinaryIO,
    *,
    max_doc_tokens: int | None = None,
    max_tokens: int | None = None,
    after_batch: Callable[[Tally], None] | None = None,
) -> Tally:
    """Writes BOS, the document and EOS for each. Rows are cut from that when it is read."""
    tally, digest = Tally(), hashlib.sha256()
    length = None  # of the document that is open
    for pieces, encoded in _encoded(_batches(documents), vocabulary):
        tokens: list[int] = []
        for (_, ends), ids in zip(pieces, encoded, strict=True):
            if length is None:
                tokens.append(vocabulary.bos)
                length = 0
            tokens += ids[: max(max_doc_tokens - length, 0)] if max_doc_tokens else ids
            length += len(ids)
            if ends:
                tokens.append(vocabulary.eos)
                tally.documents += 1
                tally.cut_documents += bool(max_doc_tokens and length > max_doc_tokens)
                length = None
            if max_tokens and tally.tokens + len(tokens) >= max_tokens:
                del tokens[max_tokens - tally.tokens :]
                break
        data = np.array(tokens, token_type(vocabulary.size)).tobytes()
        file.write(data)
        digest.update(data)
        tally.tokens += len(tokens)
        if after_batch:
            after_batch(tally)
        if tally.tokens == max_tokens:
            break
    tally.digest = digest.hexdigest()
    return tally


def _encoded(
    batches: Iterable[list[Piece]], vocabulary: Vocabulary
) -> Iterator[tuple[list[Piece], list[list[int]]]]:
    """The tokenizer releases the GIL, so it works on one batch while its neighbours are read and written."""
    with ThreadPoolExecutor(1) as pool:
        waiting = []
        for pieces in batches:
            waiting.append((pieces, pool.submit(vocabulary.encode, [text for text, _ in pieces])))
            if len(waiting) > 1:
                earlier, job = waiting.pop(0)
                yield earlier, job.result()
        yield from ((pieces, job.result()) for pieces, job in waiting)


def _batches(documents: Iterable[str]) -> Iterator[list[Piece]]:
    batch: list[Piece] = []
    characters = 0
    for document in documents:
        for piece in _pieces(document):
            batch.append(piece)
            characters += len(piece[0]) + 64  # a tiny document costs more than its text
            if characters >= _BATCH_CHARACTERS:
                yield batch
                batch, characters = [], 0
    if batch:
        yield batch


def _pieces(text: str) -> Iterator[Piece]:
    """Encoding takes a hundred times the text's memory, so a book goes in parts, cut before a space."""
    start = 0
    while len(text) - start > _PIECE_CHARACTERS:
        limit = start + _PIECE_CHARACTERS
        space = text.rfind(" ", start + 1, limit)
        end = space if space > 0 else limit
        yield text[start:end], False
        start = end
    yield text[start:], True
