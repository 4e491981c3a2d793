"""What the progress display says of the published range."""

from collections.abc import Callable

from .published_range import ALERT_SECONDS, PublishedRange
from .status import Status


class PublishedDisplay:
    def __init__(self, published: PublishedRange, say: Callable[[str], None], warn: Callable[[str], None]) -> None:
        self._published, self._say, self._warn = published, say, warn
        self._is_introduced = self._has_warned = False
        self._below_since: float | None = None

    def row(self, status: Status) -> dict[str, str]:
        published = self._published
        if not (scores := published.at(status.agent_steps)):
            return {}
        text = " to ".join(dict.fromkeys(f"{score:,.1f}" for score in (scores.low, scores.high)))
        if published.episodes == "evaluation":
            text += f" in evaluation at {scores.steps:,} steps"
        elif scores.steps > status.agent_steps:
            text += f" at {scores.steps:,} steps"
        if published.changed:
            text += ", with other settings"
        return {"published": text + ", and this run is far below" * self._is_far_below(status)}

    def watch(self, status: Status) -> None:
        """Names the sources at the start, and warns once if the run stays far below them."""
        if not self._is_introduced:
            self._is_introduced = True
            self._say(self._introduction())
        if not self._is_far_below(status):
            self._below_since = None
        elif self._below_since is None:
            self._below_since = status.seconds
        elif status.seconds - self._below_since >= ALERT_SECONDS and not self._has_warned:
            self._has_warned, scores = True, self._published.at(status.agent_steps)
            assert scores is not None
            self._warn(
                f"the score has been far below the published range for {ALERT_SECONDS // 60} minutes: it is "
                f"{status.score_last20:,.1f} at {status.agent_steps:,} steps, where published runs have "
                f"{scores.low:,.1f} to {scores.high:,.1f}"
            )

    def _is_far_below(self, status: Status) -> bool:
        limit = self._published.alert_score(status.agent_steps)
        return limit is not None and status.score_last20 is not None and status.score_last20 < limit

    def _introduction(self) -> str:
        published = self._published
        names = [
            curve.name + ("" if not curve.seeds else " (1 seed)" if curve.seeds == 1 else f" ({curve.seeds} seeds)")
            for curve in published.curves
        ]
        changed = ["the budget that its schedules span" if key == "steps" else key for key in published.changed]
        caveat = f". This run differs from its preset in {', '.join(changed)}, so it gets no alert" if changed else ""
        return f"published scores: {', '.join(names)}{caveat}"
