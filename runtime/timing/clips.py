"""Keeps `clip.gif` up to date, within a small share of the run's time.

An evaluator plays the clip if the simulator is known to render safely. A user's environment is never made or rendered
for it, since that may have side effects or crash the process: its clip shows the images that training has observed.
"""

import contextlib
import sys
import time
import warnings
from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np

from ...actors.video import OBSERVED_STEPS, observed_gif
from ...config.schema import Config
from ...core.errors import RunError, collected_warnings
from ...core.experience import GroupResult, Weights
from ...core.files import write_atomically
from ...core.machine import variables_set
from ...core.seeds import globals_seeded
from ...core.spaces import Array
from ...core.stopwatch import Seconds, between, stopwatch, timing
from ...envs.catalog import EnvironmentMaker
from ...networks.torch_state import torch_seeded
from ...storage.run_folder import RunFolder
from ..roles import build_evaluator, clips_observations

_PLAYED_STEPS = 300
# Of the run's time. What the first leaves of the second is for a clip of the final weights.
_SHARE_IN_TRAINING = 0.01
_SHARE_IN_ALL = 0.018
_SHORTEST_SECONDS = 0.5  # for making a clip, which is cut where its time is up
_LONGEST_SECONDS = 4.0
_PAUSE_SECONDS = 30  # between clips, at the least
_NO_WINDOW = {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy", "PYGAME_HIDE_SUPPORT_PROMPT": "1"}
_PYGAME_MODULES = ("pygame.display", "pygame.font", "pygame.freetype", "pygame.joystick", "pygame.mixer")


class Clips:
    def __init__(self, config: Config, environments: EnvironmentMaker, folder: RunFolder) -> None:
        self._config = config
        self._environments = environments
        self._folder = folder
        self._started: Seconds = {}  # at the end of the first round, so that a slow start pays for no clip
        self._last_ended: Seconds = {}
        self._seconds = _SHORTEST_SECONDS  # that the next clip may take
        self._observed: deque[Array] = deque(maxlen=OBSERVED_STEPS)
        self._observes = clips_observations(config, environments)
        self.why_none: str | None = None
        if config.eval.clip_steps:
            return
        if not config.log.clips:
            self.why_none = "log.clips is off"
        elif not (self._observes or environments.simulator.renders_safely):
            self.why_none = f"{config.env.id} is rendered only if you ask, as with --set eval.clip_steps=300"

    def after_round(self, results: Sequence[GroupResult], weights: Weights) -> None:
        if not self._started:
            self._started = self._last_ended = stopwatch().read()
        for result in results:
            if result.images is not None:
                self._observed.extend(result.images.copy())  # a view would keep the whole result in Ray's store
        if self._seconds_left(_SHARE_IN_TRAINING) >= self._seconds and _since(self._last_ended) >= _PAUSE_SECONDS:
            self._record(weights, self._seconds)

    def after_training(self, weights: Weights) -> None:
        if (seconds := self._seconds_left(_SHARE_IN_ALL)) >= _SHORTEST_SECONDS:
            self._record(weights, min(seconds, _LONGEST_SECONDS))

    def store(self, clip: bytes) -> None:
        with contextlib.suppress(OSError):  # the run's own writes report a full disk
            write_atomically(self._folder.clip, clip)

    def _seconds_left(self, share: float) -> float:
        # With `eval.clip_steps`, evaluations give the clips.
        if self.why_none or self._config.eval.clip_steps or not self._started:
            return 0.0
        spent = between(self._started, stopwatch().read())
        return share * sum(spent.values()) - spent["clips"]

    @timing("clips")
    def _record(self, weights: Weights, seconds: float) -> None:
        if self._observes and not self._observed:  # in asynchronous mode the first group may be slow
            return
        began = stopwatch().read()
        deadline = time.monotonic() + seconds
        try:
            clip = observed_gif(self._observed, deadline) if self._observes else self._play(weights, deadline)
        except Exception as error:
            self.why_none = str(error).strip().rpartition("\n")[2] or repr(error)  # the last line of a traceback
            return
        self.store(clip)
        self._last_ended = stopwatch().read()
        self._seconds = min(max(2 * _since(began), _SHORTEST_SECONDS), _LONGEST_SECONDS)

    def _play(self, weights: Weights, deadline: float) -> bytes:
        config = self._config
        # On the CPU, and without kernels, which may first have to be compiled.
        plain = config.model_copy(update={"net": config.net.model_copy(update={"kernels": False})})
        with (
            _silent_and_unseen(),
            globals_seeded(0),
            torch_seeded(np.random.default_rng(0)),
            contextlib.closing(build_evaluator(plain, self._environments, final=True)) as player,
        ):
            return player.clip(weights, _PLAYED_STEPS, not config.has_custom_algorithm, deadline)


def _since(reading: Seconds) -> float:
    return sum(between(reading, stopwatch().read()).values())


@contextlib.contextmanager
def _silent_and_unseen() -> Iterator[None]:
    """Gymnasium's environments start and quit pygame, of which a process has only one."""
    if any(module and module.get_init() for module in map(sys.modules.get, _PYGAME_MODULES)):
        raise RunError("this program uses pygame itself")
    with variables_set(_NO_WINDOW), collected_warnings(), warnings.catch_warnings(action="ignore"):
        try:
            yield
        finally:
            if pygame := sys.modules.get("pygame"):
                pygame.quit()
