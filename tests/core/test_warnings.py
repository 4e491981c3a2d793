import logging
import logging.handlers
import subprocess
import sys

import pytest

from joyride.core.errors import collected_warnings, warn


@pytest.mark.parametrize("set_up", ["pass", "logging.basicConfig()", "logging.basicConfig(level=logging.ERROR)"])
def test_a_warning_is_shown_once_however_the_program_has_configured_logging(set_up):
    program = f"import logging; {set_up}; from joyride.core.errors import warn; warn('5% lost')"
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert (ended.stdout, ended.stderr) == ("", "joyride: 5% lost\n")


def test_a_program_gets_the_warnings_by_a_handler_of_its_own(monkeypatch, capsys):
    handler = logging.handlers.BufferingHandler(capacity=10)
    monkeypatch.setattr(logging.getLogger("joyride"), "handlers", [handler])
    warn("lost")
    assert [(record.levelname, record.getMessage()) for record in handler.buffer] == [("WARNING", "lost")]
    assert capsys.readouterr().err == ""


def test_collected_warnings_go_to_the_innermost_list_alone(capsys):
    with collected_warnings() as outer:
        with collected_warnings() as inner:
            warn("first")
        warn("second")
    warn("third")
    assert (inner, outer, capsys.readouterr().err) == (["first"], ["second"], "joyride: third\n")
