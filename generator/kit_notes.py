"""The two generated notes that travel inside a kit. Only the commands that make a kit call this."""

from importlib import resources
from pathlib import Path

from rungkit.generator.book import Book
from rungkit.generator.markdown_text import as_markdown
from rungkit.generator.reading.loading import open_kit
from rungkit.generator.sections import narrative, tables
from rungkit.generator.sections.view import View
from rungkit.kit.writing import seal


def noise_floor_text(book: Book) -> str:
    view = View(book)
    title = "# Noise floor" + " (simulated data)" * book.kit.simulated
    return f"{title}\n\n{as_markdown([*narrative.noise_floor(view), *tables.noise(view), *tables.pairs(view)])}\n"


def notes_of(kit_path: Path) -> dict[str, str]:
    """`noise-floor.md`, and a `README.md` if there is none, for a kit that checks."""
    kit = open_kit(kit_path)
    notes = {"noise-floor.md": noise_floor_text(Book(kit))}
    if "README.md" not in kit.folder.files:
        notes["README.md"] = resources.files("rungkit.templates").joinpath("kit-readme.md").read_text("utf-8")
    return notes


def write_notes(kit_path: Path) -> None:
    for name, text in notes_of(kit_path).items():
        (kit_path / name).write_text(text, encoding="utf-8")
    seal(kit_path)
