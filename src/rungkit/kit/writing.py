"""Write a kit's files, seal them, and read the seal."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import msgspec

SEAL = "SHA256SUMS"
_SEAL_LINE = re.compile(r"([0-9a-fA-F]{64}) [ *](?:\./)?(.+)")


def json_text(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value), indent=2) + b"\n"


def write_json(path: Path, value: object) -> None:
    path.write_bytes(json_text(value))


def write_jsonl(path: Path, records: Iterable[object]) -> None:
    path.write_bytes(msgspec.json.Encoder().encode_lines(records))


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_files(folder: Path) -> dict[str, str]:
    """The hash of every file under `folder` but its seal, by relative path."""
    files = (path for path in folder.rglob("*") if path.is_file() and path != folder / SEAL)
    return {path.relative_to(folder).as_posix(): sha256_of(path) for path in files}


def seal_text(hashes: Mapping[str, str]) -> str:
    return "".join(f"{hashes[name]}  {name}\n" for name in sorted(hashes))


def seal_lines(data: bytes) -> Iterator[tuple[int, tuple[str, str] | None]]:
    """Each line's number with its path and hash, or with None if sha256sum would not have written it."""
    for line, text in enumerate(data.decode("utf-8-sig", "replace").splitlines(), 1):
        if text.strip():
            match = _SEAL_LINE.fullmatch(text)
            yield line, (match[2], match[1].lower()) if match else None


def changed_since_sealed(kit: Path, hashes: Mapping[str, str]) -> list[str]:
    """The files on which `hashes` and the kit's seal disagree."""
    sealed = {entry or (SEAL, "") for _, entry in seal_lines((kit / SEAL).read_bytes())}
    return sorted({name for name, _ in sealed ^ set(hashes.items())})


def seal(kit: Path) -> None:
    (kit / SEAL).write_text(seal_text(hash_files(kit)), encoding="utf-8")
