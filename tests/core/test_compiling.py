"""Compiling and caching. What the kernels compute is tested through the layers that use them."""

import os
import subprocess
import sys

import numba
import pytest

from joyride.core.compiling import compiled


def doubled(number):
    return 2 * number


def cache_hits():
    function = compiled("i8")(doubled)
    assert function(21) == 42
    return function.stats.cache_hits.total()


@pytest.mark.parametrize("damaged", ["*.nbi", "*.nbc"])
def test_a_damaged_cache_is_filled_anew(tmp_path, monkeypatch, damaged):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert [cache_hits(), cache_hits()] == [0, 1]
    next(tmp_path.rglob(damaged)).write_bytes(b"")
    assert [cache_hits(), cache_hits(), cache_hits()] == [0, 0, 1]


def test_code_that_cannot_be_cached_is_compiled_all_the_same():
    assert compiled("i8")(eval("lambda number: 2 * number"))(21) == 42


def test_switching_the_compiler_off_is_explained():
    command = [sys.executable, "-c", "import joyride.core.compiling"]
    ended = subprocess.run(command, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}, capture_output=True, text=True)
    assert "InputError: NUMBA_DISABLE_JIT is set" in ended.stderr
