"""Play a history through the daemon's own scheduler, sample by sample."""

from estimand.engine.types import Sample

CHUNK = 500  # samples of the busiest tag that wait in the scheduler at once


def samples_of(tag, series):
    pairs = zip(series.times.tolist(), series.values.tolist(), strict=True)
    return [Sample(tag, value if value == value else None, time) for time, value in pairs]


def play(scheduler, history):
    played = {tag: series for tag, series in history.items() if len(series)}
    busiest = max(played.values(), key=len).times
    done = dict.fromkeys(played, 0)
    for end in [*busiest[CHUNK:-1:CHUNK].tolist(), max(float(series.times[-1]) for series in played.values())]:
        for tag, series in played.items():
            start, done[tag] = done[tag], int(series.times.searchsorted(end, "right"))
            scheduler.take(samples_of(tag, series[start : done[tag]]))
        yield from scheduler.finish(end)
