"""Check a tool's JSON against the shape that its reader expects."""

from typing import Annotated, TypeVar

import msgspec

from rungkit.importer.model import Source

T = TypeVar("T")
Size = Annotated[float, msgspec.Meta(ge=0, le=1e12)]
Span = Annotated[float, msgspec.Meta(ge=0, le=1e7)]
EpochSeconds = Annotated[float, msgspec.Meta(ge=9e8, le=4e9)]


def shaped(value: object, shape: type[T], source: Source, line: int | None = None) -> T:
    try:
        return msgspec.convert(value, shape, strict=False)
    except msgspec.ValidationError as error:
        raise source.error(f"not what {source.kind} writes: {error}.", line) from None


def per_second(milliseconds: float | None) -> float | None:
    return 1000 / milliseconds if milliseconds else None


def seconds(milliseconds: float | None) -> float | None:
    return None if milliseconds is None else milliseconds / 1000


def last_part(path: str) -> str:
    """A model given as a file's path may name its owner."""
    is_path = path.startswith(("/", "~", ".")) or "\\" in path or path.count("/") > 1
    return path.replace("\\", "/").rstrip("/").rpartition("/")[2] if is_path else path
