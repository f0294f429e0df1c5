"""Really recorded sessions that ship with the package, as exports."""

from pathlib import Path


def examples() -> list[Path]:
    """Each opens as `example:NAME`, where the file is NAME.json.gz."""
    return sorted((Path(__file__).parent.parent / "examples").glob("*.json.gz"))
