"""The `env` section of the settings. docs/settings.md says what each key means."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_serializer, model_validator

from ..core import user_code
from ..core.fields import Count, Keywords, Only, PositiveCount, Real, Section, import_path, listed, option
from ..core.sections import CONTINUOUS, DISCRETE, IMAGES, ROLLOUTS, Side

ATARI = Only("to Atari games", lambda env: env.kind == "atari", "env")
GYMNASIUM = Only(
    "to Gymnasium environments; an Atari game has settings of its own, such as env.mode, and ale_py.env:AtariEnv "
    "with env.kwargs.game runs one as a Gymnasium environment",
    lambda env: env.kind != "atari",
)
RESIZED = Only("to images, and not to a grid, unless env.observation = 'image'", lambda env: not env.is_grid)
SKIPPING = Only("with env.frame_skip above 1", lambda env: env.frame_skip > 1)


def _height_and_width(value: Any) -> Any:
    sides = listed(value.replace("x", ",") if isinstance(value, str) else value)
    return [*sides, *sides] if len(sides) == 1 else sides


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] >= ends[1]:
        raise ValueError("should be a low end and a higher one")
    return ends


def _printable(key: str) -> str:
    if not key or not key.isprintable():
        raise ValueError("a key should be printable text")
    return key


InfoKeys = Annotated[tuple[Annotated[str, AfterValidator(_printable)], ...], BeforeValidator(listed)]
Range = Annotated[tuple[Real, Real], BeforeValidator(listed), AfterValidator(_rising)]
Size = Annotated[tuple[Side, Side], BeforeValidator(_height_and_width)]


class Wrapper(Section):
    """Without arguments it is written, and stored, as its name alone."""

    name: Annotated[str, AfterValidator(import_path)]
    kwargs: Keywords

    @model_validator(mode="before")
    @classmethod
    def _from_code(cls, value: Any) -> Any:
        if not (isinstance(value, str) or callable(value)):
            return value
        name, kwargs = user_code.path_and_keywords(value, "a wrapper")
        return {"name": name, "kwargs": kwargs}

    @model_serializer
    def _stored(self) -> Any:
        return {"name": self.name, "kwargs": self.kwargs} if self.kwargs else self.name


Wrappers = Annotated[tuple[Wrapper, ...], BeforeValidator(lambda value: () if value is None else listed(value))]


class EnvConfig(Section):
    id: str
    kind: Literal["atari", "image", "vector", "mixed"]
    actions: Literal["discrete", "continuous"] = "discrete"
    observation: Literal["auto", "image", "grid", "vector", "dict", "ram"] = "auto"
    kwargs: Annotated[Keywords, GYMNASIUM]
    wrappers: Annotated[Wrappers, GYMNASIUM] = ()
    action_mask: Annotated[bool, DISCRETE, GYMNASIUM] = False
    action_heads: Annotated[
        Literal["joint", "separate"], DISCRETE, GYMNASIUM, ROLLOUTS, option("env.action_heads", "with a policy head")
    ] = "joint"
    action_range: Annotated[Range | None, CONTINUOUS] = None
    count: Annotated[PositiveCount, Field(le=100_000)] = 8
    group_size: PositiveCount = 4
    stack: Annotated[PositiveCount, Field(le=64)] = 4
    clip_rewards: bool = True
    max_episode_frames: PositiveCount = 108_000
    info_keys: InfoKeys = ()
    size: Annotated[Size, IMAGES, RESIZED] = (84, 84)
    resize: Annotated[Literal["area", "linear"], IMAGES, RESIZED] = "area"
    frame_skip: Annotated[PositiveCount, ATARI] = 4
    max_pool: Annotated[bool, ATARI, IMAGES, SKIPPING] = True
    noop_max: Annotated[Count, ATARI] = 30
    sticky: Annotated[Real, Field(ge=0, lt=1), ATARI] = 0.0
    life_loss: Annotated[bool, ATARI] = True
    fire_on_reset: Annotated[bool, ATARI] = True
    full_action_set: Annotated[bool, ATARI] = False
    mode: Annotated[Count | None, ATARI] = None
    difficulty: Annotated[Count | None, ATARI] = None

    @property
    def groups(self) -> list[range]:
        """The global environment indices of each group."""
        return [range(self.count)[first : first + self.group_size] for first in range(0, self.count, self.group_size)]

    @property
    def has_images(self) -> bool:
        """Whether observations hold images or grids."""
        return self.kind != "vector" and self.observation != "ram"

    @property
    def is_grid(self) -> bool:
        """Whether planes keep their own size."""
        return self.observation in ("grid", "dict")

    @property
    def frames_per_step(self) -> int:
        return self.frame_skip if self.kind == "atari" else 1

    @property
    def counts_emulator_frames(self) -> bool:
        """Whether `max_episode_frames` counts an emulator's frames and is the only cap. If not, it counts steps."""
        return self.applies("frame_skip")

    @property
    def has_standard_preprocessing(self) -> bool:
        """Whether other libraries' wrappers make the same stacks of frames, so that a policy can be given those."""
        return self.kind == "atari" and self.has_images

    @property
    def is_benchmark(self) -> bool:
        """Whether it belongs to the suite for which presets are written and curves are published."""
        return self.kind == "atari"

    def applies(self, name: str) -> bool:
        """Whether a setting of this section has an effect, as far as the section alone can tell."""
        conditions = [each for each in type(self).model_fields[name].metadata if isinstance(each, Only)]
        return all(only.holds(self) for only in conditions if only.section in (None, "env"))

    def check_observation(self) -> None:
        if self.kind == "atari" and self.observation not in ("auto", "ram"):
            raise ValueError(
                f"env.observation = {self.observation!r} is not for Atari games, which give images or 'ram'"
            )
        if self.kind != "atari" and self.observation == "ram":
            raise ValueError(f"env.observation = 'ram' is only for Atari games, and {self.id} is none")

    def check_episode_cap(self, key: str, frames: int | None) -> None:
        if self.applies("noop_max") and frames and frames <= self.noop_max + 2 * self.frame_skip:
            raise ValueError(f"{key} leaves no room for a step after env.noop_max no-ops")
