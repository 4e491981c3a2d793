import numpy as np
import pytest

from joyride.core import codec


def test_a_state_tree_comes_back_unchanged():
    state = {
        "big": 2**127 + 1,
        "float": 0.1 + 0.2,
        "nested": [{"bytes": b"\0\xff", "empty": b"", "none": None}, True, "text"],
        "arrays": [np.arange(6, dtype=np.uint16).reshape(2, 3).T, np.array(1.5, np.float32), np.zeros((0, 2), bool)],
    }
    back = codec.decode(codec.encode(state))
    for array, original in zip(back.pop("arrays"), state.pop("arrays"), strict=True):
        np.testing.assert_array_equal(array, original, strict=True)
    assert back == state


def test_what_would_need_pickle_is_refused():
    with pytest.raises(TypeError, match="cannot store a set"):
        codec.encode({"value": {1}})
