"""Turn a kit's JSON, JSONL and CSV files into records and numeric columns, naming each line that won't."""

import csv
import io
import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from operator import attrgetter
from typing import Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from rungkit.generator.reading.problems import Faults, line_of
from rungkit.text import toml_fault

T = TypeVar("T")
Vector = NDArray[np.float64]
CHUNK_ROWS = 50_000
_BOM = b"\xef\xbb\xbf"
_EXAMPLE = "Write it in UTC, like 2026-08-25T19:15:00Z."
_FAULT_BY_ZONE: dict[object, str] = {None: "has no zone, so it may be local time", UTC: "is in no plausible year"}
_UNPARSED = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


@dataclass(frozen=True)
class Rows:
    """A file's rows as columns. NaN is unknown, and instants are epoch seconds."""

    file: str
    lines: NDArray[np.int64]
    columns: dict[str, Vector]
    whole: bool = True

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, name: str) -> Vector:
        return self.columns[name] if name in self.columns else np.full(len(self.lines), np.nan)


def read_instants(texts: Sequence[str], file: str, lines: Sequence[int], faults: Faults) -> Vector:
    seconds = []
    for text, line in zip(texts, lines, strict=True):
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            fault = "is not an ISO 8601 instant"
        else:
            if moment.tzinfo is UTC and 1970 <= moment.year < 2200:
                seconds.append(moment.timestamp())
                continue
            fault = _FAULT_BY_ZONE.get(moment.tzinfo, "has an offset other than UTC")
        faults.add("timestamp", file, line, f"{text[:40]!r} {fault}. {_EXAMPLE}")
        seconds.append(np.nan)
    return np.array(seconds, dtype=float)


def _explain(error: Exception, data: bytes) -> tuple[str, int, str]:
    """The code, the line within `data` and the wording of a failure to decode it."""
    message = str(error)
    if isinstance(error, msgspec.ValidationError):
        keys = re.findall(r"\.(\w+)", message.partition(" - at ")[2])
        code = "bad-value" if re.search(r"[<>]=?|range", message) else "unreadable"
        return code, line_of(data, f'"{keys[-1]}"') if keys else 1, f"{message}. Correct it; an unknown value is null."
    offset = int(match[1]) if (match := re.search(r"\(byte (\d+)\)", message)) else len(data.rstrip())
    line = data.count(b"\n", 0, offset) + 1
    if re.search(rb"NaN|Infinity", data[max(0, offset - 2) : offset + 9]):
        return "bad-value", line, "NaN and Infinity are not measurements. An unknown value is null."
    reason = "it is nested too deeply" if isinstance(error, RecursionError) else message
    return "unreadable", line, f"This is not UTF-8 JSON: {reason}. Restore it from the original."


def read_json(data: bytes, file: str, shape: type[T], faults: Faults) -> T | None:
    data = data.removeprefix(_BOM)
    try:
        return msgspec.json.decode(data, type=shape)
    except _UNPARSED as error:
        code, line, message = _explain(error, data)
        faults.add(code, file, line, message)
        return None


def read_toml(data: bytes, file: str, shape: type[T], faults: Faults, first_line: int = 1) -> T | None:
    try:
        return msgspec.convert(tomllib.loads(data.decode("utf-8-sig")), shape, strict=False)
    except msgspec.ValidationError as error:
        keys = re.findall(r"unknown field `(.+?)`", str(error)) or re.findall(r"\.(\w+)", str(error))
        faults.add("unreadable", file, first_line - 1 + (line_of(data, keys[-1]) if keys else 1), f"{error}.")
    except UnicodeDecodeError as error:
        line = first_line + error.object.count(b"\n", 0, error.start)
        faults.add("unreadable", file, line, "This is not UTF-8 text. Save it as UTF-8.")
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        line, reason = toml_fault(error, data.decode("utf-8-sig"))
        faults.add("unreadable", file, first_line - 1 + line, f"This is not TOML: {reason}.")
    return None


def read_jsonl(data: bytes, file: str, shape: type[T], numeric: Sequence[str], faults: Faults) -> tuple[Rows, list[T]]:
    decode, records, lines, whole = msgspec.json.Decoder(shape).decode, [], [], True
    for line, text in enumerate(data.removeprefix(_BOM).split(b"\n"), 1):
        if text and not text.isspace():
            try:
                records.append(decode(text))
                lines.append(line)
            except _UNPARSED as error:
                code, _, message = _explain(error, text)
                faults.add(code, file, line, message)
                whole = False
    columns = {name: np.array(list(map(attrgetter(name), records)), dtype=float) for name in numeric}
    for name in ("started_utc", "ended_utc"):
        columns[name] = read_instants(list(map(attrgetter(name), records)), file, lines, faults)
    return Rows(file, np.array(lines, dtype=np.int64), columns, whole), records


def _read_numbers(cells: Sequence[str], name: str, file: str, lines: Sequence[int], faults: Faults) -> Vector:
    try:
        values = np.fromiter(map(float, cells), float, len(cells))
        if np.isfinite(values).all():
            return values
    except ValueError:
        pass
    values = np.full(len(cells), np.nan)
    for index, cell in enumerate(cells):
        if cell.strip():
            try:
                values[index] = float(cell)
            except ValueError:
                values[index] = np.nan
            if not np.isfinite(values[index]):
                values[index] = np.nan
                message = f"{name} is {cell[:40]!r}, which is not a number. An unknown value is an empty cell."
                faults.add("bad-value", file, lines[index], message)
    return values


def read_csv(data: bytes, file: str, known: Sequence[str], faults: Faults) -> Rows | None:
    """The `known` columns of a trace, of which the first three are required."""
    reader = csv.reader(io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", newline=""))
    filled = ((reader.line_num, row) for row in reader if any(row) and (len(row) > 1 or row[0].strip()))
    parts: dict[str, list[Any]] = {}
    all_lines: list[int] = []
    whole = True
    try:
        header_line, header = next(filled, (1, []))
        header = [name.strip().lower() for name in header]
        if absent := [name for name in known[:3] if name not in header]:
            remedy = (
                "A kit's CSV starts with its column names, separated by commas; `rungkit import` takes other forms."
            )
            message = f"The first line, {','.join(header)[:50]!r}, has no column {' or '.join(absent)}. {remedy}"
            faults.add("unreadable", file, header_line, message)
            return None
        if doubled := [name for name in known if header.count(name) > 1]:
            faults.add("unreadable", file, header_line, f"The header names {doubled[0]} twice. Keep one column.")
            return None
        parts = {name: [np.empty(0)] for name in known if name in header}
        while chunk := list(islice(filled, CHUNK_ROWS)):
            for line, row in chunk:
                if len(row) != len(header):
                    whole = False
                    message = f"This row has {len(row)} cells, the header {len(header)}. Restore it from the original."
                    faults.add("unreadable", file, line, message)
            lines = [line for line, row in chunk if len(row) == len(header)]
            all_lines += lines
            for name, cells in zip(
                header, zip(*(r for _, r in chunk if len(r) == len(header)), strict=True), strict=False
            ):
                if name == "timestamp_utc":
                    parts[name].append(read_instants(cells, file, lines, faults))
                elif name in parts:
                    parts[name].append(_read_numbers(cells, name, file, lines, faults))
    except (csv.Error, UnicodeDecodeError) as error:
        line = line_of(data.decode("utf-8", "replace").encode(), "�")
        message = f"This is not UTF-8 CSV: {error}. Restore it from the original."
        faults.add("unreadable", file, line if isinstance(error, UnicodeDecodeError) else reader.line_num, message)
        return None
    columns = {name: np.concatenate(pieces) for name, pieces in parts.items()}
    return Rows(file, np.array(all_lines, dtype=np.int64), columns, whole)
