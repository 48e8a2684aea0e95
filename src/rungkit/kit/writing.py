"""Write a kit's files, and seal them."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec

SEAL = "SHA256SUMS"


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


def seal(kit: Path) -> None:
    (kit / SEAL).write_text(seal_text(hash_files(kit)), encoding="utf-8")
