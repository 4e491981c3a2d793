"""The `env` section of the settings."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_serializer, model_validator

from ..core import user_code
from ..core.errors import InputError
from ..core.fields import Condition, Count, Keywords, PositiveCount, Real, Section, import_path, listed, option
from ..core.sections import CONTINUOUS, DISCRETE, IMAGES, ROLLOUTS, Side

ATARI = Condition("to Atari games", lambda env: env.kind == "atari", "env")
GYMNASIUM = Condition(
    "to Gymnasium environments; an Atari game has settings of its own, such as env.mode, and takes env.wrappers",
    lambda env: env.kind != "atari",
)
RESIZED = Condition("to images, and not to a grid, unless env.observation = 'image'", lambda env: not env.is_grid)
SKIPPING = Condition("with env.frame_skip above 1", lambda env: env.frame_skip > 1)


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


def task_names(env_id: str) -> list[str]:
    return [name.strip() for name in env_id.split(",")]


def task_share(tasks: list[str], name: str, env_count: int) -> float:
    """Of a run's environments, and so of its steps."""
    return len(range(tasks.index(name), env_count, len(tasks))) / env_count


class EnvConfig(Section):
    id: str
    """The environment's name, or several with commas between. The command's `ENV` sets it."""
    kind: Literal["atari", "image", "vector", "mixed"]
    """What the environment gives: `atari`, `image` (images or grids), `vector` or `mixed`. It follows from `ENV`."""
    actions: Literal["discrete", "continuous"] = "discrete"
    """Whether actions are `discrete` or `continuous`. Default: follows from `ENV`"""
    observation: Literal["auto", "image", "uint8_image", "grid", "vector", "dict", "ram"] = "auto"
    """How observations are read: `image`, `uint8_image`, `grid`, `vector` or `dict`; an Atari game's memory is `ram`.
    A run stores what `auto` chose."""
    kwargs: Annotated[Keywords, GYMNASIUM]
    """A keyword table of arguments for the environment. Not for Atari."""
    wrappers: Wrappers = ()
    """A list of `module:Wrapper` or `{name = "module:Wrapper", kwargs = {...}}`, innermost first."""
    vectorized: bool = False
    """Step each group as one vector environment. An id is made by `gymnasium.make_vec`, with its vector entry point.
    Default: on for a function that takes `num_envs`"""
    action_mask: Annotated[bool, DISCRETE, GYMNASIUM] = False
    """Obey the environment's action mask. Default: on if its `reset` offers one"""
    action_heads: Annotated[
        Literal["joint", "separate"], DISCRETE, GYMNASIUM, ROLLOUTS, option("env.action_heads", "with a policy head")
    ] = "joint"
    """Whether the parts of a MultiDiscrete or MultiBinary action have `separate` heads or a `joint` one.
    Default: `separate` where it applies"""
    action_range: Annotated[Range | None, CONTINUOUS] = None
    """The range of a Box action that lacks a bound, as in `0,100`. SAC needs it there."""
    count: Annotated[PositiveCount, Field(le=100_000)] = 8
    """The number of environments, over all actors."""
    group_size: PositiveCount = 4
    """How many environments are stepped together. A run can use one actor for each group."""
    stack: Annotated[PositiveCount, Field(le=64)] = 4
    """The number of frames in an observation. Default: 4; 1 for grids, vectors and RAM"""
    clip_rewards: bool = True
    """Learn from rewards clipped to [-1, 1]. Scores stay raw. An Atari game's are clipped inside `env.wrappers`.
    Default: on for Atari"""
    max_episode_frames: PositiveCount = 108_000
    """An episode is truncated after this many frames. Outside Atari a frame is a step."""
    info_keys: InfoKeys = ()
    """Keys of an episode's last `info` to log, beside `is_success`."""
    size: Annotated[Size, IMAGES, RESIZED] = (84, 84)
    """Images are resized to this height and width. A grid keeps its own size."""
    resize: Annotated[Literal["area", "linear"], IMAGES, RESIZED] = "area"
    """How images are resized: `area` or `linear`."""
    frame_skip: Annotated[PositiveCount, ATARI] = 4
    """Atari: the number of emulator frames in a step."""
    max_pool: Annotated[bool, ATARI, IMAGES, SKIPPING] = True
    """Atari: a frame is the maximum of the step's last two screens."""
    noop_max: Annotated[Count, ATARI] = 30
    """Atari: an episode starts with 1 to this many idle frames, or with none at 0."""
    sticky: Annotated[Real, Field(ge=0, lt=1), ATARI] = 0.0
    """Atari: the chance, in each frame, that the previous action is repeated."""
    life_loss: Annotated[bool, ATARI] = True
    """Atari: a lost life cuts the bootstrap."""
    fire_on_reset: Annotated[bool, ATARI] = True
    """Atari: press FIRE as an episode starts, in games that have it."""
    fire_on_life_loss: Annotated[bool, ATARI] = False
    """Atari: press FIRE after a lost life, in games that have it. An agent so trained may never learn to serve."""
    full_action_set: Annotated[bool | Literal["shared"], ATARI] = False
    """Atari: use the 18 actions instead of the game's own. A few games, such as Skiing, then get only the 9 without
    FIRE, unless it is `shared`. Default: off; `shared` for several games"""
    mode: Annotated[Count | None, ATARI] = None
    """Atari: the game's mode, as ale-py numbers them. Default: the game's"""
    difficulty: Annotated[Count | None, ATARI] = None
    """Atari: the position of the console's difficulty switches. Default: 0"""

    @property
    def groups(self) -> list[range]:
        """The global environment indices of each group."""
        return [range(self.count)[first : first + self.group_size] for first in range(0, self.count, self.group_size)]

    @property
    def tasks(self) -> list[str]:
        """The games or ids that the agent plays. Of K tasks, environment i plays task i mod K."""
        return task_names(self.id)

    def of_task(self, name: str) -> "EnvConfig":
        return self.model_copy(update={"id": name})

    def passes_vectorized_to(self, name: str) -> bool:
        """Whether `vectorized` holds for an environment that stands in. A function says itself what it makes."""
        return self.vectorized and ":" not in self.id + name

    @property
    def has_images(self) -> bool:
        """Whether observations hold images or grids."""
        return self.kind != "vector" and self.observation != "ram"

    @property
    def reading(self) -> str:
        """`observation`, in which an Atari game has `auto` for its screen."""
        if self.kind == "atari" and self.has_images:
            return "image" if self.wrappers else "uint8_image"
        return self.observation

    @property
    def clips_after_wrappers(self) -> bool:
        return self.clip_rewards and not (self.wrappers and self.kind == "atari")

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

    def changed_by(self, changes: Mapping[str, Any]) -> "EnvConfig":
        """As evaluation has it, where `changes` is `eval.env`."""
        return EnvConfig.model_validate(_merged(self.model_dump(), changes)) if changes else self

    def applies(self, name: str) -> bool:
        """Whether a setting of this section has an effect, as far as the section alone can tell."""
        conditions = [each for each in type(self).model_fields[name].metadata if isinstance(each, Condition)]
        return all(only.holds(self) for only in conditions if only.section in (None, "env"))

    def check_observation(self) -> None:
        if self.kind == "atari" and self.observation not in ("auto", "ram"):
            raise ValueError(
                f"env.observation = {self.observation!r} is not for Atari games, which give images or 'ram'"
            )
        if self.kind != "atari" and self.observation == "ram":
            raise ValueError(f"env.observation = 'ram' is only for Atari games, and {self.id} is none")

    def check_episode_cap(self) -> None:
        if self.applies("noop_max") and self.max_episode_frames <= self.noop_max + 2 * self.frame_skip:
            raise ValueError("env.max_episode_frames leaves no room for a step after env.noop_max no-ops")


def _merged(old: Any, new: Any) -> Any:
    """Tables are merged entry by entry, but an empty one replaces."""
    if isinstance(old, Mapping) and isinstance(new, Mapping) and new:
        return {**old, **{name: _merged(old.get(name), value) for name, value in new.items()}}
    return new


@contextlib.contextmanager
def about_evaluation(given: Iterable[str] = ()) -> Iterator[None]:
    """Makes an error about `env.KEY` speak of `eval.env.KEY`. `given` holds names that may be no settings."""
    try:
        yield
    except InputError as error:
        names = "|".join(map(re.escape, [*EnvConfig.model_fields, *given]))
        raise InputError(re.sub(rf"(?<![\w.])env\.({names})\b", r"eval.\g<0>", str(error))) from None
