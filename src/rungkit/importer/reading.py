"""Hand a file to the reader of its format."""

import csv
import json
from collections.abc import Iterator
from itertools import chain
from typing import Any

from rungkit.importer.layout import column_options, find_layout
from rungkit.importer.model import Run, Source, without_collector
from rungkit.importer.other_kit import read_kit
from rungkit.importer.sniffing import HEAD_LINES, JSON_START, MOST_LINE_CHARACTERS, format_of, head_of
from rungkit.importer.table import Chunk, Table
from rungkit.importer.tabular import read_requests, read_totals
from rungkit.importer.telemetry import Log, read_log
from rungkit.importer.tools import aiperf, guidellm, llama_bench, vllm

Records = list[tuple[int, dict[str, Any]]]

MOST_JSON_BYTES = 2**29


def _json_records(source: Source) -> Iterator[tuple[int, Any]]:
    """Each JSON value and its line: one, one a line, or several with console output between them."""
    if source.path.stat().st_size > MOST_JSON_BYTES:
        raise source.error(f"JSON of more than {MOST_JSON_BYTES >> 20} MiB is not read. Split it.")
    with source.open() as file:
        text = file.read()
    decode, position, line, count = json.JSONDecoder().raw_decode, 0, 1, 0
    while start := JSON_START.search(text, position):
        line += text.count("\n", position, start.start(1))
        try:
            value, position = decode(text, start.start(1))
        except (ValueError, RecursionError) as error:
            if count and text.find("\n", start.start(1)) < 0:
                source.note(f"Its last line ({line}) is cut off and is left out.")
                return
            reason = "it is nested too deeply" if isinstance(error, RecursionError) else getattr(error, "msg", error)
            raise source.error(f"this is not whole JSON: {reason}.", getattr(error, "lineno", line)) from None
        yield from ((line, each) for each in (value if isinstance(value, list) else [value]))
        line, count = line + text.count("\n", start.start(1), position), count + 1


def _is_records(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(each, dict) for each in value)


def _json_table(source: Source, records: Records) -> Log | list[Run]:
    """Anyone's list of flat objects is a table whose titles are their keys."""
    lists = [value for value in records[0][1].values() if _is_records(value)]
    if len(records) == 1 and len(lists) == 1:
        records = [(0, record) for record in lists[0]]
    titles = list(dict.fromkeys(key for _, record in records[:HEAD_LINES] for key in record))
    table = Table(source, titles, column_options(source)[1])
    rows = [["" if record.get(key) is None else str(record[key]) for key in titles] for _, record in records]
    return _read_table(table, table.chunks([([line for line, _ in records], rows)], "."))


def _read_json(source: Source) -> Log | list[Run]:
    def objects() -> Iterator[tuple[int, dict[str, Any]]]:
        for line, value in _json_records(source):
            if not isinstance(value, dict):
                raise source.error("JSON that is not an object, or a list of objects, is not read.", line)
            yield line, value

    stream = objects()
    first = next(stream, None)
    if first is None:
        raise source.error("its JSON holds no results.")
    records, example = chain([first], stream), first[1]
    if aiperf.recognises_request(example):
        return [aiperf.read_requests(records, source)]
    if vllm.recognises(example):
        return [vllm.read(record, source, line) for line, record in records]
    if llama_bench.recognises(example):
        return [llama_bench.read(record, source, line) for line, record in records]
    if guidellm.recognises(example):
        return [run for line, record in records for run in guidellm.read(record, source, line)]
    if aiperf.recognises_summary(example):
        return [aiperf.read_summary(record, source, line) for line, record in records]
    return _json_table(source, list(records))


def _read_table(table: Table, chunks: Iterator[Chunk]) -> Log | list[Run]:
    if table.kind == "samples":
        return read_log(table, chunks)
    return read_requests(table, chunks) if table.kind == "requests" else read_totals(table, chunks)


def _read_text(source: Source) -> Log | list[Run]:
    with source.open() as file:
        head = head_of(source, file)
        lines, form = chain(head, file), format_of(head)
        if form == "json":
            return _read_json(source)
        if any(len(line) == MOST_LINE_CHARACTERS for line in head):
            raise source.error(f"a line of more than {MOST_LINE_CHARACTERS:,} characters is not a table's row.")
        if form == "llama-bench markdown":
            return llama_bench.read_markdown(source, lines)
        if form == "llama-bench csv":
            return llama_bench.read_csv(source, lines)
        if form == "aiperf csv":
            return [aiperf.read_csv(source, list(lines))]
        layout = find_layout(source, head)
        table = Table(source, layout.titles, layout.renames)
        return _read_table(table, table.chunks_of_text(layout, lines))


def read_source(source: Source) -> Log | list[Run]:
    if source.path.is_dir():
        return read_kit(source)
    try:
        with without_collector():
            found = _read_text(source)
    except csv.Error as error:
        raise source.error(f"its rows cannot be told apart ({error}). Is a quote left open?") from None
    if isinstance(found, list):
        if not found:
            raise source.error("it holds no results.")
        for run in found:
            run.labels = source.labels.over(run.labels)
    return found
