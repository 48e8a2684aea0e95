"""Findings: what a valid kit shows about its own conditions."""

from functools import lru_cache
from itertools import groupby

from rungkit.generator.book import Book
from rungkit.generator.findings import cap, card, design, server
from rungkit.generator.findings.catalogue import KINDS, Finding

_FOR_EACH_CELL = (
    *(cap.cap_state, cap.cap_exceeded, cap.counter_frozen),
    *(card.thermal, card.power_swing, card.energy_mismatch, card.gpu_shared),
    *(server.queueing, server.requests, server.cold_load, server.client_busy),
    *(design.bimodal, design.drift),
)
_FOR_EACH_GROUP = (design.repeats, design.order, design.clock_ruled_out, design.low_variance, design.soak)


@lru_cache(maxsize=8)
def findings_of(book: Book) -> list[Finding]:
    """Worst first."""
    found = list(card.pcie_narrow(book))
    for group in book.groups:
        for cell in group.cells:
            found += server.failures(book, cell)
            if cell.rungs and not group.is_idle:
                found += (finding for look in _FOR_EACH_CELL for finding in look(book, cell))
        if group.is_main:
            found += (finding for look in _FOR_EACH_GROUP for finding in look(book, group))
    rank = {code: position for position, code in enumerate(KINDS)}
    return sorted(found, key=lambda finding: rank[finding.code])


def by_cause(book: Book) -> dict[str, list[Finding]]:
    return {code: list(each) for code, each in groupby(findings_of(book), key=lambda finding: finding.code)}
