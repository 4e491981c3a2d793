"""The command line, with ten reports a second. A run trains on while a test waits for its next status.json."""

from joyride.app.cli import main
from joyride.monitor import display

if __name__ == "__main__":
    assert display._EVERY_SECONDS > 0.1
    display._EVERY_SECONDS = 0.1
    main()
