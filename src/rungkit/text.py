"""Text as every command prints and orders it."""

import re


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def printable(text: str, stand_in: str = "�") -> str:
    """Control characters in a stranger's kit, or in a server's words, must not reach the terminal."""
    return "".join(char if char.isprintable() or char in "\n\xa0" else stand_in for char in text)


def escaped(text: str) -> str:
    """For a line of Markdown, in which a user's text must stay text."""
    return re.sub(r"([\\`*\[\]<>|{}&~#]|(?<!\w)_|_(?!\w))", r"\\\1", re.sub(r"\s", " ", text))


def toml_fault(error: Exception, text: str) -> tuple[int, str]:
    """The line at which TOML failed to parse, and why. The line is quoted, since the cause may be invisible in it."""
    lines = text.rstrip().split("\n")
    line = min(len(lines), int(match[1])) if (match := re.search(r"at line (\d+)", str(error))) else len(lines)
    quoted = lines[line - 1].strip(" \r")
    return line, f"{str(error).partition(' (at ')[0]}, in {quoted[:60]!r}"


def natural_order(text: str) -> list[tuple[int, str]]:
    """run2 before run10."""
    return [(int(part), "") if part.isdecimal() else (-1, part) for part in re.split(r"(\d{1,18})", text)]
