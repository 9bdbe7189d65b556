"""The loop of `fusion` and `replay`: step the center, score what it finds, and show it."""

from collections.abc import Callable, Sequence

from fusion_center.events.event import Event
from fusion_center.stages import Estimate
from sonomesh.live.center import LiveCenter
from sonomesh.live.replay import Replay
from sonomesh.live.report import Reporter
from sonomesh.live.scoring import Scorer
from sonomesh.outputs.records import Record, Update, Watcher

STATUS_INTERVAL_S = 1.0


def follow(
    run: LiveCenter | Replay,
    watchers: Sequence[Watcher],
    should_stop: Callable[[], bool],
    *,
    started_s: float = 0.0,
    dropped_output: Callable[[], int] = lambda: 0,
) -> None:
    """Report until told to stop; the last record is the summary."""
    scorer = Scorer()
    report = Reporter(scorer, started_s)

    def publish(record: Record, estimate: Estimate | None = None) -> None:
        update = Update(record, run.center.layout, estimate, scorer.latest)
        for watcher in watchers:
            watcher(update)

    def publish_events(events: Sequence[Event]) -> None:
        for event in events:
            publish(report.event(event, run.center.layout, run.origin_unix_s, run.now_s()))

    def status() -> Record:
        return report.status(run.status(), run.origin_unix_s, dropped_output())

    status_due_s = 0.0
    while not should_stop():
        for time_s, truth in run.truths():
            scorer.learn(truth, time_s)
        estimate = run.step()
        now_s = run.now_s()
        if estimate:
            scorer.score_clocks(run.center.synchronizer.capture_times_s)
            names, outdoors = run.center.layout.names, run.center.layout.outdoors
            record = report.estimate(estimate, names, run.origin_unix_s, now_s, outdoors=outdoors)
            publish(record, estimate)
            publish_events(estimate.events)
        if now_s >= status_due_s:
            status_due_s = now_s + STATUS_INTERVAL_S
            publish(status())
    publish_events(run.center.last_events())
    publish(status() | {"type": "summary"})
