"""From sources to named rungs on one timeline: all that an import decides, before anything is written."""

from dataclasses import dataclass, replace

from rungkit.errors import RungkitError
from rungkit.importer import timeline as timelines
from rungkit.importer.clock import wall_time
from rungkit.importer.cutting import Cut, add_power, cards_at_work, cut_lone_logs, cut_run, log_run, refuse_overlaps
from rungkit.importer.model import Labels, Run, Source
from rungkit.importer.naming import Named, Slugs, grouped, name_rungs
from rungkit.importer.reading import read_source
from rungkit.importer.sources import Order
from rungkit.importer.telemetry import Log
from rungkit.importer.timeline import Timeline
from rungkit.importer.zone_fit import check_zone

_LOG_LANE = "log"
_ROUGH_NOTE = (
    "Its window is approximate: vLLM records the duration exactly, but of the end only the second at which the file "
    "was saved, a moment later."
)


@dataclass(frozen=True)
class Assembly:
    order: Order
    logs: list[Log]
    timeline: Timeline | None
    rungs: list[Named]
    slugs: Slugs


def without_copies(runs: list[Run]) -> list[Run]:
    """A tool may export one run as JSON, as CSV and request by request. The fullest export stands for it."""
    kept = []
    for copies in grouped(runs, lambda run: (run.identity, run.source.labels) if run.identity else id(run)):
        best = max(copies, key=lambda run: (run.requests is not None, run.window is not None, len(run.setup)))
        kept.append(best)
        for copy in copies:
            if copy is not best:
                best.setup, best.software = copy.setup | best.setup, copy.software | best.software
                copy.source.notes[:] = [f"It holds the same run as {best.source.name}, which is used instead."]
    return kept


def _companions(log: Log, runs: list[Run]) -> list[Run]:
    return [run for run in runs if run.labels.agrees_with(log.source.labels)]


def _chosen_cards(order: Order, logs: list[Log]) -> list[int] | None:
    cards, asked = sorted({card.gpu for log in logs for card in log.cards}), order.options.gpus
    if isinstance(asked, list) and (not asked or set(asked) - set(cards)):
        raise RungkitError(f"--gpus names {asked}, but the logs hold {f'the cards {cards}' if cards else 'no card'}.")
    return cards if asked == "all" else sorted(set(asked)) if asked else None


def _ask_for_cards(source: Source, cards: list[int]) -> RungkitError:
    return source.error(
        f"it holds the cards {', '.join(map(str, cards))} and does not show which of them ran the benchmark. "
        f"Name those, as in --gpus {cards[0]}, or give --gpus all."
    )


def _sort_logs(order: Order, logs: list[Log], runs: list[Run]) -> tuple[list[Log], list[Log]]:
    """The dated logs, now on UTC; and of all logs, those that no run's window cuts."""
    dated, unclaimed, misses = [], [], []
    for log in logs:
        companions = _companions(log, runs)
        windows = [run.window for run in companions if run.window]
        if log.times is None:
            unclaimed.append(log)
            continue
        timelines.newest_last(log)
        miss = check_zone(log, windows, trusted=bool(order.options.trust_tz))
        if unplaced := next((run for run in companions if run.lacks_zone), None):
            raise unplaced.source.error("its date has no zone. Give --tz, so that the log can be cut to its window.")
        timelines.place(log)
        if not windows and len(log.gpus) == len(log.cards):
            log.source.note(f"It holds one moment, {wall_time(timelines.span_of(log)[0])} UTC.")
            log.times = None
            unclaimed.append(log)
            continue
        dated.append(log)
        if miss:
            misses.append((log, miss))
        elif not windows:
            unclaimed.append(log)
    for log, miss in misses:
        if len(misses) + len(unclaimed) == len(logs) or replace(log.source.labels, lane=None) != Labels():
            raise log.source.error(miss)
        log.source.note("It reaches no run's window, so all of it is in streams/.")
    return dated, unclaimed


def _summarise(log: Log, cuts: list[Cut], logs: list[Log], chosen: list[int] | None) -> bool:
    """Set a log that cannot be cut beside the one run that it belongs to, or make a windowless rung of it."""
    cards = [card.gpu for card in log.cards if chosen is None or card.gpu in chosen]
    if not cards:
        raise log.source.error("it holds none of the cards that --gpus names.")
    sources = {each.source for each in logs}
    own = [cut for cut in cuts if cut.run.source not in sources and cut.run.labels.agrees_with(log.source.labels)]
    if len(own) == 1 and sum(own[0].run.labels.agrees_with(source.labels) for source in sources) == 1:
        if chosen is None and len(cards) > 1:
            raise _ask_for_cards(log.source, cards)
        add_power(own[0], log, cards, with_mean=False)
        own[0].run.tool += f" and {log.source.kind}"
        log.source.note(
            f"It cannot be cut to the run in {own[0].run.source.name}, for want of a window or of dates. "
            "Busy and peak figures come from the whole log; mean watts stay unknown."
        )
        return True
    if own:
        log.source.labels = replace(log.source.labels, lane=f"{log.source.labels.lane or ''}-{_LOG_LANE}".lstrip("-"))
        log.source.note("Nothing says which of its samples belong to which run, so it has a lane of its own.")
    if log.times is None:
        cuts.append(Cut(log_run(log, None)))
        add_power(cuts[-1], log, cards, with_mean=True)
        log.source.note("It spans no dated window, so only its means and peaks are kept, not its samples.")
    return log.times is None


def _cut_to_windows(cuts: list[Cut], timeline: Timeline, logs: list[Log], chosen: list[int] | None) -> list[Cut]:
    cards = sorted({card.gpu for log in logs for card in log.cards})
    windows = [cut.run.window for cut in cuts if cut.run.window and not cut.gpus]
    if not windows:
        return cuts
    inherited = {
        cut: cut.run.summary.gpus or [g.gpu for g in cut.run.kit.gpus]
        for cut in cuts
        if cut.run.summary and cut.run.kit
    }
    usual = chosen or cards_at_work(timeline, windows, cards)
    if usual and usual != cards:
        logs[0].source.note(f"Of the cards {cards}, the runs count {usual}.")
    done = []
    for cut in cuts:
        if cut.run.window and not cut.gpus:
            gpus = chosen or (inherited[cut] if inherited.get(cut) and set(inherited[cut]) <= set(cards) else usual)
            if not gpus:
                raise _ask_for_cards(logs[0].source, cards)
            cut = cut_run(cut.run, timeline, gpus)
        done.append(cut)
    return done


def assemble(order: Order) -> Assembly:
    found = [read_source(source) for source in order.sources]
    logs = [each for each in found if isinstance(each, Log)]
    runs = without_copies([run for each in found if isinstance(each, list) for run in each])
    chosen = _chosen_cards(order, logs)
    dated, unclaimed = _sort_logs(order, logs, runs)
    for run in runs:
        if run.rough_window and (dated or run.requests):
            run.source.note(_ROUGH_NOTE)
        elif run.rough_window:
            run.window = None
    cuts = [Cut(run) for run in runs]
    lone = [log for log in unclaimed if not _summarise(log, cuts, logs, chosen)]
    timeline = timelines.merge(dated) if dated else None
    if timeline:
        cuts = _cut_to_windows(cuts, timeline, dated, chosen) + cut_lone_logs(lone, timeline, chosen)
        refuse_overlaps(cuts)
    slugs = Slugs()
    return Assembly(order, logs, timeline, name_rungs(cuts, slugs), slugs)
