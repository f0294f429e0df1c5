"""Names the cause of an engine's failure."""

import errno
import re
from collections.abc import Iterator

from mltop.sessions.errors import InputError, MltopError, is_disk_full
from mltop.sessions.recorder.tasks import Ending

# Most allocators raise a plain RuntimeError, or abort with only a line of output.
OUT_OF_MEMORY = re.compile(
    r"out of memory|can(?:no|')t allocate memory|ALLOC_FAILED|bad_alloc|\[(?:metal::)?malloc|MemoryError"
    r"|memory allocation (?:of \d+ bytes |still )?failed|unable to allocate|not enough memory"
    r"|failed to map segment|Thread creation failed|can't start new thread",
    re.IGNORECASE,
)
_MAX_TEXT = 400


def is_out_of_memory(error: BaseException) -> bool:
    return any(
        isinstance(one, MemoryError)
        or type(one).__name__ == "OutOfMemoryError"
        or (isinstance(one, OSError) and one.errno == errno.ENOMEM)
        or (not isinstance(one, InputError) and OUT_OF_MEMORY.search(str(one)))
        for one in _chain(error)
    )


def ending_for(error: BaseException) -> Ending:
    if is_out_of_memory(error):
        return Ending("failed", "oom", f"Out of memory: {_first_line(error) or type(error).__name__}")
    if isinstance(error, MltopError):
        return Ending("failed", "input" if isinstance(error, InputError) else "exception", str(error))
    if is_disk_full(error):
        return Ending("failed", "exception", f"The disk is full: {error}")
    return Ending("failed", "exception", f"{type(error).__name__}: {_first_line(error)}".removesuffix(": "))


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(10):
        if error is not None:
            yield error
            error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:_MAX_TEXT]
