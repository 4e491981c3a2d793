"""What a verdict says to try, in the settings that the run's algorithm has."""

from ..status import RunInfo


class Advice:
    """Each change is left out if the run has no such setting, or has made that change already."""

    def __init__(self, info: RunInfo) -> None:
        self._settings = info.settings
        self._changes: list[str] = []

    def lower(self, key: str) -> "Advice":
        return self._move("a lower", key)

    def higher(self, key: str) -> "Advice":
        return self._move("a higher", key)

    def use(self, key: str, value: bool | str = True) -> "Advice":
        if self._settings.get(key, value) != value:
            self._changes.append(f"{key}={str(value).lower()}")
        return self

    def slower_target(self) -> "Advice":
        in_updates = self._settings.get("algo.target_every_updates")
        return self.higher("algo.target_every_updates" if in_updates else "algo.target_every_steps")

    def unfreeze(self) -> "Advice":
        if frozen := self._settings.get("net.freeze"):
            self._changes.append(f"less in net.freeze (now {','.join(frozen)})")
        return self

    def other(self, change: str) -> "Advice":
        self._changes.append(change)
        return self

    def __str__(self) -> str:
        *first, last = self._changes
        return f"Try {', '.join(first)}, or {last}." if first else f"Try {last}."

    def _move(self, direction: str, key: str) -> "Advice":
        if key in self._settings:
            value = self._settings[key]
            now = f" (now {value:,.10g})" if isinstance(value, int | float) else ""  # and not a schedule
            self._changes.append(f"{direction} {key}{now}")
        return self
