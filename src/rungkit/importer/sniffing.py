"""Tell a file's format from its first lines."""

import re
from itertools import islice
from typing import Literal, TextIO

from rungkit.importer.columns import kind_of_rows
from rungkit.importer.layout import find_header, likeliest_separator, split_line
from rungkit.importer.model import Source

Format = Literal["json", "llama-bench markdown", "llama-bench csv", "aiperf csv", "table"]

HEAD_LINES = 200
MOST_LINE_CHARACTERS = 65_536
JSON_START = re.compile(r'^[ \t]*(\{\s*"|\[\s*\{|\[\s*\[|[\[{][ \t]*\Z)', re.MULTILINE)


def head_of(source: Source, file: TextIO) -> list[str]:
    head = list(islice(iter(lambda: file.readline(MOST_LINE_CHARACTERS), ""), HEAD_LINES))
    if any("\0" in line for line in head[:3]):
        raise source.error("this is not a text file. Unpack an archive; save a workbook as CSV.")
    return head


def titles_of(line: str, separator: str | None = None) -> list[str]:
    return [cell.strip() for cell in split_line(line.lower(), separator or likeliest_separator(line))]


def is_llama_bench_markdown(line: str) -> bool:
    return "|" in line and {"test", "t/s"} <= set(titles_of(line, "|"))


def is_llama_bench_csv(line: str) -> bool:
    return "avg_ts" in line.lower() and {"avg_ts", "n_prompt"} <= set(titles_of(line))


def is_aiperf_csv(line: str) -> bool:
    titles = titles_of(line) if "metric" in line.lower() else []
    return titles[:1] == ["metric"] and ("avg" in titles or "value" in titles)


def format_of(head: list[str]) -> Format:
    if JSON_START.search("".join(head)):
        return "json"
    if any(map(is_llama_bench_markdown, head)):
        return "llama-bench markdown"
    if any(map(is_llama_bench_csv, head)):
        return "llama-bench csv"
    return "aiperf csv" if any(map(is_aiperf_csv, head)) else "table"


def holds_results(source: Source) -> bool:
    """Whether the importer knows the file, which otherwise may be bare numbers."""
    if source.path.is_dir():
        return True
    with source.open() as file:
        head = head_of(source, file)
    if format_of(head) != "table":
        return True
    header = find_header(head[:20], {}) if max(map(len, head), default=0) < MOST_LINE_CHARACTERS else None
    return header is not None and header[0] > 1 and kind_of_rows(header[1].titles, {}) is not None
