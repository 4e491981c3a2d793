from collections.abc import Callable, Iterator
from typing import Any

import pytest

from joyride.replay.service import Server, serve
from tests.processes import free_port


@pytest.fixture
def start_server() -> Iterator[Callable[..., Server]]:
    """Starts servers on loopback, and stops them after the test. A stopped one's port stays free for the next."""
    servers = []

    def start(port: int | None = None, **options: Any) -> Server:
        servers.append(serve("127.0.0.1", port or free_port(), **options))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()
