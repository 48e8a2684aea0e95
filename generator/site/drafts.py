"""Page sources that rungkit writes: a kit's report, and the draft that an author starts from."""

import os
from datetime import UTC, datetime
from pathlib import Path

import tomli_w

from rungkit.errors import RungkitError
from rungkit.generator.book import Book
from rungkit.generator.page.directives import composed
from rungkit.generator.page.html import render
from rungkit.generator.reading.loading import open_kit
from rungkit.generator.sections.view import View
from rungkit.generator.site.names import page_name


def _body(book: Book, **values: object) -> bytes:
    view = View(book)
    return render("report.md", has=lambda name: bool(composed(name, view)), **values)


def report_source(book: Book, max_cost_pct: float | None = None) -> bytes:
    """It holds nothing from the kit, whose text therefore can never be read as Markdown or as a figure."""
    front = tomli_w.dumps({"kit": "../kit"} | ({} if max_cost_pct is None else {"max_cost_pct": max_cost_pct}))
    return f"+++\n{front}+++\n\n".encode() + _body(book, example=None)


def start_site(folder: Path, kit_path: Path | None, plan: tuple[Path, str]) -> dict[Path, bool]:
    """Write the files that are absent. Returns each file, and whether it is new."""
    files = {plan[0]: plan[1].encode(), folder / "site.toml": render("starter-site.toml")}
    if kit_path:
        book = Book(open_kit(kit_path))
        cells = [cell for group in book.groups if group.is_main for cell in group.compared or group.cells]
        if not cells:
            raise RungkitError(f"{kit_path} has no rung under load to write about.")
        example = {
            "cell": cells[0].id,
            "metric": book.primary,
            "compared": cells[0] in book.group_of[cells[0]].compared,
        }
        kit_line = tomli_w.dumps({"kit": Path(os.path.relpath(kit_path, folder)).as_posix()})
        front = render(
            "draft.md", kit_line=kit_line.strip(), rung=cells[0].attempts[0].id, today=datetime.now(UTC).date()
        )
        files[folder / f"{page_name(kit_path.resolve().name)}.md"] = front + _body(book, example=example)
    is_new = {path: not path.exists() for path in files}
    for path, data in files.items():
        if is_new[path]:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
    return is_new
