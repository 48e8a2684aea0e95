"""Names that are safe in a URL."""

import re


def page_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]+", "-", text).strip(".-") or "page"
