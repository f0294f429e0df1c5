"""Opens any SOURCE."""

from collections.abc import Sequence
from pathlib import Path

from mltop.sessions.errors import InputError
from mltop.sessions.format.layout import INDEX, is_session
from mltop.sessions.model.snapshot import Snapshot
from mltop.sessions.readers.cache import CachedSession
from mltop.sessions.readers.document import DocumentFeed, looks_like_document
from mltop.sessions.readers.logs.options import ReadOptions
from mltop.sessions.readers.source import Source
from mltop.sessions.store.lookup import locate

_DEFAULTS = ReadOptions()


def open_source(
    text: str | Path, *, follow: bool = True, options: ReadOptions = _DEFAULTS, rules: Sequence[str] = ()
) -> Source:
    """Reads little or nothing yet. Alert `rules` apply to other tools' logs; a session has its own alerts."""
    path = Path("-") if str(text) == "-" else locate(str(text))
    if path.name == INDEX or path.match("events-*.jsonl"):
        path = path.parent if is_session(path.parent) else path
    if is_session(path):
        source: Source = CachedSession(path)
    elif path.is_file() and looks_like_document(path):
        source = Source(DocumentFeed(path))
    else:
        from mltop.sessions.alerts.feed import AlertingFeed
        from mltop.sessions.readers.logs.feed import open_log

        return Source(AlertingFeed(open_log(path, follow=follow, options=options), tuple(rules)))
    if options.loss:
        source.session.chosen_roles["train_loss"] = options.loss
    return source


def load(text: str | Path, *, options: ReadOptions = _DEFAULTS) -> Snapshot:
    return load_source(text, options=options)[1]


def load_source(text: str | Path, *, options: ReadOptions = _DEFAULTS) -> tuple[Source, Snapshot]:
    """The source too, for its output."""
    try:
        source = open_source(text, follow=False, options=options)
        return source, source.load()
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or text}: {error.strerror or error}.") from None
