"""Fixed, model-written prose. The two texts share no passage, so one can judge what the other tuned."""

from pathlib import Path


def calibration_text() -> str:
    return _read("calibration.txt")


def evaluation_text() -> str:
    return _read("evaluation.txt")


def repeated(tokens: list[int], length: int) -> list[int]:
    """`tokens` over and over, cut to exactly `length`."""
    return (tokens * (length // len(tokens) + 1))[:length]


def _read(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")
