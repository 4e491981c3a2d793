from collections.abc import Callable, Iterator
from typing import Any

import pytest

from joyride.replay.service import Server, serve


@pytest.fixture
def start_server() -> Iterator[Callable[..., Server]]:
    """Starts servers on loopback, and stops them after the test."""
    servers = []

    def start(port: int = 0, **options: Any) -> Server:
        servers.append(serve("127.0.0.1", port, **options))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()
