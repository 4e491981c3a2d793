"""The Atari emulator, with snapshots that restore exactly.

ALE's own state leaves out the screen, whether a frame is half drawn, and in some games the lives. So a snapshot
also holds a slightly earlier state and the actions since, and a restore plays those again.
"""

import ale_py
from ale_py import Action, ALEInterface, ALEState

from ....core.experience import State

_MARK_EVERY = 128  # frames; a restore plays one or two such stretches
_MAX_UNFINISHED_FRAMES = 1000
_FRAME_CUT_OFF_CYCLES = 50_000  # ALE leaves a frame unfinished after 25,000 instructions, of at least 2 cycles each
# ALE's state of these games loses the score, so their history goes back to the start of the episode.
_SCORE_NOT_SAVED = ("miniature_golf",)
_RESET = 255  # in the history, beside the numbers of the actions


class Emulator:
    """Play through `act` and `reset`, which keep the history. `ale` is there to look at."""

    def __init__(self, game: str, seed: int, mode: int | None = None, difficulty: int | None = None) -> None:
        self._game = game
        self._seed = seed
        self._mode = mode
        self._difficulty = difficulty
        ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        self.ale = ALEInterface()
        self._load()
        state = self._state()
        self._begin_history(state if _is_between_frames(state) else None)

    def act(self, action: Action) -> int:
        """Plays one frame, and returns its reward."""
        if len(self._history) - self._mark_index >= _MARK_EVERY and self._game not in _SCORE_NOT_SAVED:
            self._move_mark()
        self._history.append(action.value)
        return self.ale.act(action)

    def actions(self, full: bool | str) -> list[Action]:
        """Takes `env.full_action_set`."""
        if full == "shared":  # ALE turns an action that the game forbids into a no-op
            return list(Action.__members__.values())
        return list(self.ale.getLegalActionSet() if full else self.ale.getMinimalActionSet())

    def reset(self) -> None:
        if self._game in _SCORE_NOT_SAVED and _is_between_frames(state := self._state()):
            self._begin_history(state)
        self._history.append(_RESET)
        self.ale.reset_game()

    def state_dict(self) -> State:
        return {
            "state": self._state(),
            "seed": self._seed,
            "start": self._start,
            "history": bytes(self._history),
        }

    def restore(self, saved: State) -> None:
        self._seed = saved["seed"]
        self._go_to(saved["start"])
        for number in saved["history"]:
            if number == _RESET:
                self.reset()
            else:
                self.act(Action(number))
        if self._state() != saved["state"]:  # ALE rounds a cartridge's clock, and `ale` may have been changed
            self._go_to(saved["state"])

    def _load(self) -> None:
        self.ale.setInt("random_seed", self._seed)
        # ALE's state omits its last sticky action, so `Atari` does stickiness itself.
        self.ale.setFloat("repeat_action_probability", 0.0)
        self.ale.loadROM(str(ale_py.roms.get_rom_path(self._game)))
        if self._mode is not None:
            self.ale.setMode(self._mode)
        if self._difficulty is not None:
            self.ale.setDifficulty(self._difficulty)

    def _state(self) -> bytes:
        return self.ale.cloneState(include_rng=True).serialize()

    def _begin_history(self, start: bytes | None) -> None:
        self._start = start  # where the history begins; None is the game as it was loaded
        self._history = bytearray()
        self._mark = start  # the next start
        self._mark_index = 0

    def _move_mark(self) -> None:
        if _is_between_frames(state := self._state()):
            del self._history[: self._mark_index]
            self._start = self._mark
            self._mark = state
            self._mark_index = len(self._history)

    def _go_to(self, state: bytes | None) -> None:
        if state is None:
            self._load()
        else:
            self._finish_frame()
            self.ale.restoreState(ALEState(state))
        self._begin_history(state)

    def _finish_frame(self) -> None:
        """In the middle of a frame, ALE would draw the restored game on from there, past the end of its screen."""
        for _ in range(_MAX_UNFINISHED_FRAMES):
            if _is_between_frames(self._state()):
                return
            if self.ale.game_over():
                self.ale.reset_game()
            self.ale.act(Action.NOOP)
        raise RuntimeError(f"the emulator finishes no frame of {self._game}")


def _is_between_frames(state: bytes) -> bool:
    """By the processor's cycles since the frame began, which follow the name of the state's first part."""
    at = state.index(b"System") + len(b"System")
    return int.from_bytes(state[at : at + 4], "little") < _FRAME_CUT_OFF_CYCLES
