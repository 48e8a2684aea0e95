"""Read a folder once, so that the bytes that are checked are the bytes that are published."""

import hashlib
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from rungkit.errors import RungkitError
from rungkit.generator.reading.problems import Faults
from rungkit.kit.writing import SEAL, seal_lines, seal_text

MOST_FILES = 200_000
MOST_BYTES = 4 * 2**30


@dataclass(frozen=True)
class Folder:
    """Regular files by relative path, and the entries that were passed over as unsafe to read or to list."""

    files: dict[str, bytes]
    irregular: tuple[str, ...] = ()

    @cached_property
    def hashes(self) -> dict[str, str]:
        return {name: hashlib.sha256(data).hexdigest() for name, data in self.files.items()}

    @cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(ascii((seal_text(self.hashes), self.irregular)).encode()).hexdigest()

    def under(self, name: str) -> "Folder":
        prefix = f"{name}/"
        return Folder(
            {path.removeprefix(prefix): data for path, data in self.files.items() if path.startswith(prefix)},
            tuple(path.removeprefix(prefix) for path in self.irregular if path.startswith(prefix)),
        )


def read_folder(root: Path) -> Folder:
    found: dict[str, str] = {}
    irregular, pending, total_bytes, entries_seen = [], [(str(root), "")], 0, 0
    while pending:
        folder, prefix = pending.pop()
        with os.scandir(folder) as entries:
            for entry in entries:
                name, entries_seen = prefix + entry.name, entries_seen + 1
                if not entry.name.isprintable() or "\\" in entry.name:
                    irregular.append(ascii(name))
                elif entry.is_dir(follow_symlinks=False):
                    pending.append((entry.path, f"{name}/"))
                elif entry.is_file(follow_symlinks=False):
                    found[name] = entry.path
                    total_bytes += entry.stat().st_size
                else:
                    irregular.append(name)
                if entries_seen > MOST_FILES or total_bytes > MOST_BYTES:
                    raise RungkitError(f"{root} is over the limit of {MOST_FILES:,} files or {MOST_BYTES >> 30} GiB.")
    return Folder({name: Path(found[name]).read_bytes() for name in sorted(found)}, tuple(sorted(irregular)))


def check_seal(folder: Folder, faults: Faults) -> None:
    for name in folder.irregular:
        faults.add("not-a-file", name, 1, "This is a link, a device or an unprintable name. Put a plain file there.")
    if SEAL not in folder.files:
        faults.add("file-missing", SEAL, 1, "The kit has no checksums. Restore this file from the original kit.")
        return
    listed = {SEAL, *folder.irregular}
    for line, entry in seal_lines(folder.files[SEAL]):
        if entry is None:
            faults.add("unreadable", SEAL, line, "Expected a SHA-256, two spaces and a path, as sha256sum writes them.")
            continue
        name, digest = entry
        listed.add(name)
        if name.startswith("/") or ".." in name.split("/"):
            faults.add("not-a-file", SEAL, line, f"{name} points outside the kit. List only the kit's own files.")
        elif name not in folder.files and name not in folder.irregular:
            faults.add("file-missing", name, 1, f"{SEAL}:{line} lists this file, but it is gone. Restore it.")
        elif folder.hashes.get(name, digest) != digest:
            remedy = "Restore the original; to leave data out, exclude it in the page."
            faults.add("file-changed", name, 1, f"The file no longer has the hash in {SEAL}:{line}. {remedy}")
    for name in folder.files.keys() - listed:
        faults.add("file-unlisted", name, 1, f"{SEAL} does not list this file. Move it out of the kit.")
