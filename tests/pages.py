"""Read built pages as a browser without JavaScript would."""

import subprocess
import sys
from html.parser import HTMLParser
from urllib.parse import unquote

from running import rungkit


class Html(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.source, self.tags, self.pieces = path.read_text(encoding="utf-8"), [], []
        self.feed(self.source)
        self.text = " ".join("".join(self.pieces).split())

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))
        self.pieces.append(" " * (tag in ("td", "th", "dd", "br", "text", "title")))

    def handle_data(self, data):
        self.pieces.append(data)

    def all(self, name):
        return [attrs for tag, attrs in self.tags if tag == name]


def built(page):
    """Build the site that holds `page`, and read it."""
    rungkit("site", page.parent)
    return Html(page.parent / "public" / page.stem / "index.html")


def refusal(page):
    return rungkit("site", page.parent, status=1).output


def broken_links(root):
    pages = {path.resolve(): Html(path) for path in root.rglob("*.html")}
    ids = {path: {attrs.get("id") for _, attrs in page.tags} for path, page in pages.items()}
    links = {
        (path, attrs[key])
        for path, page in pages.items()
        for _, attrs in page.tags
        for key in ("href", "src")
        if key in attrs
    }
    broken = []
    for path, link in links:
        if not link.startswith(("data:", "https://")):
            place, _, anchor = link.partition("#")
            target = (path.parent / unquote(place)).resolve() if place else path
            inside = target.is_relative_to(root.resolve()) and target.is_file()
            if not inside or (anchor and unquote(anchor) not in ids[target]):
                broken.append((path.name, link))
    assert links
    return broken


def reader_script(folder):
    """Run a download's verify.py with nothing but the standard library."""
    return subprocess.run(
        [sys.executable, "-I", "-S", "verify.py"], cwd=folder, capture_output=True, text=True, check=False
    )


def absent(text, *wanted):
    return [each for each in wanted if each not in text]
