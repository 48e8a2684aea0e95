"""Values as people type them in a plan or after a flag. Each parser raises `ValueError` with the accepted forms."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

_NUMBER = r"(\d{1,9}(?:\.\d*)?|\.\d+)"
_SECONDS_IN = {"s": 1, "m": 60, "h": 3600}


class Limit(NamedTuple):
    """A power limit: watts, or a percent of the card's default."""

    amount: float
    percent: bool

    def __str__(self) -> str:
        return f"{self.amount:g}{'%' if self.percent else 'W'}"


def limits(value: object) -> tuple[Limit, ...]:
    """One limit for all cards, or one for each: `450`, `"75%"`, `[450, 300]` or `"450/300"`."""
    parsed = []
    for part in value if isinstance(value, list) else str(value).split("/"):
        match = re.fullmatch(rf"{_NUMBER}\s*(w|watts?|%)?", str(part).strip().lower())
        if not match or not float(match[1]):
            raise ValueError(f'{part!r} is not a power limit: write watts (450) or a percent of the default ("75%")')
        parsed.append(Limit(float(match[1]), match[2] == "%"))
    if not parsed:
        raise ValueError("an empty list is not a power limit")
    return tuple(parsed)


def seconds(value: object) -> float:
    text = str(value).strip().lower()
    part = rf"{_NUMBER}\s*(hours?|minutes?|mins?|seconds?|secs?|[hms])(?![a-z])\s*"
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if not re.fullmatch(f"(?:{part}){{1,3}}", text):
        raise ValueError(f'{value!r} is not a length of time: write seconds (90) or add a unit ("20m", "1h30m")')
    return sum(float(amount) * _SECONDS_IN[unit[0]] for amount, unit in re.findall(part, text))


def percent(value: object) -> float:
    match = re.fullmatch(rf"{_NUMBER}\s*(%?)", str(value).strip())
    if not match or not 0 < float(match[1]) < 100:
        raise ValueError(f'{value!r} is not a percent between 0 and 100, such as "1%"')
    if not match[2] and float(match[1]) < 1:
        raise ValueError(f'{value} could mean "{value}%" or "{float(match[1]) * 100:g}%": write the sign')
    return float(match[1])


def listed(value: object) -> list[Any]:
    """A list, one value, or text with commas, semicolons or spaces between its values."""
    if isinstance(value, str):
        return [part for part in re.split(r"[,;]|\s+(?=\d|GPU)", value) if part.strip()]
    return value if isinstance(value, list) else [value]


def gpus(value: object) -> list[str]:
    chosen = [str(part).strip() for part in listed(value)]
    return [] if [part.lower() for part in chosen] == ["none"] else chosen


def whole(value: object) -> int:
    if not re.fullmatch(r"\d{1,9}", str(value).strip()):
        raise ValueError(f"{value!r} is not a whole number")
    return int(str(value))


def url(value: object) -> str:
    text = str(value).strip()
    text = text if "://" in text else f"http://{text}"
    try:
        parts = urlsplit(text)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not (text.isascii() and text.isprintable()) or " " in text:
        raise ValueError("not a URL such as http://127.0.0.1:8000")
    if parts.username or parts.query:
        raise ValueError("a URL may not carry a user or a query: put the API key in RUNGKIT_API_KEY")
    return text


def merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `over` laid on it, table by table."""
    result = dict(base)
    for key, value in over.items():
        both_tables = isinstance(value, dict) and isinstance(result.get(key), dict)
        result[key] = merged(result[key], value) if both_tables else value
    return result


def duration_text(total_s: float) -> str:
    minutes, rest = divmod(round(total_s), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60:02} min"
    return f"{minutes} min {rest:02} s" if minutes else f"{rest} s"
