"""The full re-check: build the page again from the download's own rows and source, and compare."""

import difflib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from html.parser import HTMLParser
from typing import Any

import msgspec
from msgspec import Struct

from rungkit.generator.figure import Figure
from rungkit.generator.page.build import (
    CORRECTIONS_SUFFIX,
    RECORD_SUFFIX,
    SOURCE_FOLDER,
    Page,
    PageInputs,
    Setting,
    build_page,
)
from rungkit.generator.page.corrections import same_number
from rungkit.generator.page.download import DOWNLOAD_FORMAT, FIGURES, generator_sha256
from rungkit.generator.page.expressions import Mistake
from rungkit.generator.page.html import provenance_address
from rungkit.generator.page.source import read_source
from rungkit.generator.reading.files import Folder, check_seal
from rungkit.generator.reading.loading import load_kit
from rungkit.generator.reading.problems import Faults, Problem, Refusal
from rungkit.generator.reading.rows import read_json
from rungkit.generator.recheck.fetching import Download

_UNSEALED = re.compile(r"index(-\d+)?\.html|kit\.zip|(.*/)?\.DS_Store|__pycache__/.*")
_DECIMAL = re.compile(r"\d[\d,]*(?:\.\d+)?")
_LONG_DECIMAL = re.compile(r"\d+\.\d{7,}(?:e-?\d+)?")


class _Published(Struct):
    value: float | None
    text: str
    low: float | None = None
    high: float | None = None
    verdict: str | None = None


class _Listing(Struct):
    format: int
    generator: dict[str, str]
    page: dict[str, Any]
    figures: dict[str, _Published]


@dataclass
class Outcome:
    errors: list[Problem] = field(default_factory=list)
    done: list[str] = field(default_factory=list)
    not_done: list[str] = field(default_factory=list)


class _Text(HTMLParser):
    """What a reader can see or hear in a page, piece by piece, with the line of each and the figure it links to."""

    def __init__(self, html: bytes) -> None:
        super().__init__()
        self.pieces: list[tuple[int, str, str]] = []
        self._href, self._in_drawing, self._in_title = "", False, False
        self.feed(html.decode("utf-8", "replace"))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._in_drawing |= tag == "svg"
        self._in_title = tag == "title"
        given = dict(attrs)
        self._href = (given.get("href") or "") if tag == "a" and (given.get("class") or "").split()[:1] == ["f"] else ""
        # Anything that could hide, move or rewrite the text counts as text.
        if not self._in_drawing and (
            tag in ("script", "style", "link", "meta", "img") or given.keys() & {"style", "hidden", "aria-label"}
        ):
            self.pieces.append((self.getpos()[0], " ".join([tag, *(f"{key}={value}" for key, value in attrs)]), ""))

    def handle_endtag(self, tag: str) -> None:
        self._in_drawing &= tag != "svg"
        self._href, self._in_title = "", False

    def handle_data(self, data: str) -> None:
        # An axis keeps or drops a label by the width of the local fonts, so of a chart only the tooltips count.
        if data.strip() and (self._in_title or not self._in_drawing):
            self.pieces.append((self.getpos()[0], " ".join(data.split()), self._href))


def _steady(text: str) -> str:
    """Unrounded values differ in their last bits between machines."""
    return _LONG_DECIMAL.sub(lambda match: f"{float(match[0]):.8g}", text)


def _compare_text(file: str, published: list[tuple[int, str]], rebuilt: list[str], faults: Faults) -> None:
    theirs, ours = [_steady(text) for _, text in published], [_steady(text) for text in rebuilt]
    for change, first, last, start, stop in (
        difflib.SequenceMatcher(None, theirs, ours).get_opcodes() if theirs != ours else ()
    ):
        if change != "equal":
            said, due = " ".join(theirs[first:last]), " ".join(ours[start:stop])
            skip = max(0, next((i for i, (a, b) in enumerate(zip(said, due, strict=False)) if a != b), 0) - 60)
            line = published[min(first, len(published) - 1)][0] if published else 1
            faults.add(
                "page-text",
                file,
                line,
                f"It says {said[skip : skip + 160]!r}, but the data give {due[skip : skip + 160]!r}.",
            )


def _check_printed_numbers(file: str, text: _Text, figures: dict[str, Figure], faults: Faults) -> None:
    """Whatever the wording, a linked number must be its figure, a bound or a pair, at the precision shown."""
    by_href = {"figures/{}.html#{}".format(*provenance_address(id)): figure for id, figure in figures.items()}
    for line, said, href in text.pieces:
        if figure := by_href.get(href):
            pairs = figure.judgement.pairs.values() if figure.judgement else ()
            allowed = [abs(number) for number in (figure.value, *(figure.bounds or ()), *pairs) if number is not None]
            for digits in _DECIMAL.findall(said.removesuffix(figure.unit)):
                slack = 0.5001 * 10 ** -len(digits.partition(".")[2])
                if not any(abs(float(digits.replace(",", "")) - number) <= slack for number in allowed):
                    faults.add(
                        "page-text", file, line, f"It prints {said!r} for {figure.id}, but the data give {figure.text}."
                    )


def _rebuild(data: Folder, listing: _Listing, faults: Faults) -> tuple[Page, dict[str, Figure]] | None:
    file = f"{SOURCE_FOLDER}/page.md"
    if (source := read_source(data.files.get(file, b""), file, faults)) is None:
        return None
    kits = {}
    for alias in source.front.kit_paths:
        name = f"kit-{alias}" if alias else "kit"
        try:
            kits[alias] = load_kit(data.under(name), f"{name}/")
        except Refusal as refusal:
            faults.extend(refusal.errors)
    if not kits or len(kits) < len(source.front.kit_paths):
        faults.add("not-a-kit", file, 1, "The page can't be built again without its kits.")
        return None

    def read_image(path: str) -> bytes:
        images = listing.page.get("images")
        if not isinstance(images, dict) or (image := data.files.get(f"{SOURCE_FOLDER}/{images.get(path)}")) is None:
            raise Mistake(f"The download lacks the image {path}.")
        return image

    if (setting := read_json(msgspec.json.encode(listing.page), FIGURES, Setting, faults)) is None:
        return None
    record, corrections = (
        data.files.get(f"{SOURCE_FOLDER}/page{suffix}") for suffix in (RECORD_SUFFIX, CORRECTIONS_SUFFIX)
    )
    page = build_page(PageInputs(setting, source, kits, read_image, record, corrections), faults)
    return page, {id: figure for book in page.books for id, figure in book.figures.items()} | page.figures


def _moved_figures(listing: _Listing, figures: dict[str, Figure], same_build: bool) -> Iterator[tuple[str, str]]:
    for id, was in listing.figures.items():
        if (now := figures.get(id)) is None:
            if same_build:
                yield id, "is published, but the data give no such figure"
        elif not same_number(was.value, now.value):
            yield id, f"is published as {was.value}, but the rows give {now.value}"
        elif was.verdict != now.verdict or not all(map(same_number, (was.low, was.high), now.bounds or (None, None))):
            yield (
                id,
                f"is published as {was.verdict} ({was.low} to {was.high}), "
                f"but the rows give {now.verdict} {now.bounds or ''}",
            )
        elif same_build and was.text != now.text:
            yield id, f"is printed as {was.text}, but the rows give {now.text}"


def _compare_files(download: Download, page: Page, faults: Faults) -> None:
    """The generated text beside the kit, the reader's script among it."""
    for path, data in download.data.files.items():
        ours = page.files.get(f"data/{path}", b"")
        if data != ours and not _UNSEALED.fullmatch(path) and path not in (FIGURES, "SHA256SUMS", "datapackage.json"):
            lines = [each.decode("utf-8", "replace").splitlines() for each in (data, ours)]
            _compare_text(path, list(enumerate(lines[0], 1)), lines[1], faults)
    recipes = [json.loads(each) for each in (download.data.files[FIGURES], page.files[f"data/{FIGURES}"])]
    for listing in recipes:
        listing["figures"] = {id: figure.get("recipe") for id, figure in listing["figures"].items()}
    if recipes[0] != recipes[1]:
        faults.add(
            "figure",
            FIGURES,
            1,
            "Its recipes, exclusions or list of figures are not those that the page's source gives.",
        )


def verify(download: Download) -> Outcome:
    faults, data, outcome = Faults(), download.data, Outcome()
    check_seal(
        replace(data, files={path: each for path, each in data.files.items() if not _UNSEALED.fullmatch(path)}), faults
    )
    if download.zipped and download.zipped.files != {
        path: each for path, each in data.files.items() if not _UNSEALED.fullmatch(path)
    }:
        faults.add("file-changed", "kit.zip", 1, "It does not hold the same files as data/.")
    listing = read_json(data.files[FIGURES], FIGURES, _Listing, faults)
    if listing and listing.format != DOWNLOAD_FORMAT:
        faults.add("format", FIGURES, 1, f"The download is format {listing.format}. Upgrade rungkit.")
    elif listing and (rebuilt := _rebuild(data, listing, faults)):
        page, figures = rebuilt
        same_build = listing.generator.get("sha256") == generator_sha256()
        lines = {line.partition(b":{")[0]: number for number, line in enumerate(data.files[FIGURES].split(b"\n"), 1)}
        moved = [
            Problem("error", "figure", FIGURES, lines.get(msgspec.json.encode(id), 1), f"{id} {how}.")
            for id, how in _moved_figures(listing, figures, same_build)
        ]
        faults.extend(moved)
        for move in page.uncovered if same_build and not moved else ():
            faults.add(
                "correction",
                f"{SOURCE_FOLDER}/page{RECORD_SUFFIX}",
                1,
                f"{move.id} changed, and no correction covers it.",
            )
        redone = len(listing.figures.keys() & figures.keys())
        outcome.done += [
            f"the hashes of {len(data.files):,} files, "
            f"and every rule of {', '.join(f'the {b.kit.info.origin} {b.folder}/' for b in page.books)}"
        ]
        outcome.done.append(f"{redone:,} figures with their intervals and verdicts, from the raw rows")
        if redone < len(listing.figures) and not same_build:
            outcome.not_done.append(
                f"{len(listing.figures) - redone:,} figures that this build of rungkit does not make; "
                "verify.py has their recipes"
            )
        if same_build:
            _compare_files(download, page, faults)
            outcome.done.append("the Markdown copy of the page, the charts' data and verify.py")
        else:
            outcome.not_done.append(
                "the wording and any number outside a link: "
                f"another build of rungkit ({listing.generator.get('version')}) wrote the page"
            )
        _verify_html(download, page, figures, same_build, faults, outcome)
    outcome.errors = faults.errors()
    return outcome


def _verify_html(
    download: Download, page: Page, figures: dict[str, Figure], same_build: bool, faults: Faults, outcome: Outcome
) -> None:
    if not download.url and "index.html" not in download.pages:
        outcome.not_done.append("the HTML, which a zip does not hold: give the page's URL or its folder")
        return
    for name in (name for name in page.files if not name.startswith(("data/", "images/")) and name != "kit.zip"):
        # Over the network only the page itself is fetched, with its style, its script and its further tables.
        if (download.url and name.startswith("figures/")) or (not same_build and name != "index.html"):
            continue
        if (published := download.page(name)) is None:
            faults.add("file-missing", name, 1, "The page links to this file, but it is gone.")
        elif not same_build:
            _check_printed_numbers(name, _Text(published), figures, faults)
        elif published != page.files[name] and name.endswith(".html"):
            pieces = [
                [(line, f"{text} [{href}]" if href else text) for line, text, href in _Text(html).pieces]
                for html in (published, page.files[name])
            ]
            _compare_text(name, pieces[0], [text for _, text in pieces[1]], faults)
            if re.findall(rb"<svg.*?</svg>", published) != re.findall(rb"<svg.*?</svg>", page.files[name]):
                outcome.not_done.append(
                    "the charts' lines and axes, "
                    "which are drawn differently here (their tooltips and data were checked)"
                )
        elif published != page.files[name]:
            lines = [each.decode("utf-8", "replace").splitlines() for each in (published, page.files[name])]
            _compare_text(name, list(enumerate(lines[0], 1)), lines[1], faults)
    outcome.done.append("the page's text" if same_build else "each linked number in the page")
