"""A private Ray whose raylet dies as it starts."""

import psutil
import pytest
import ray
from ray._private import services

from joyride.cluster import connect
from joyride.core.errors import RunError
from tests.making import config_for


def kill_raylets(monkeypatch, count):
    """Kills the first raylets that are started, and returns the list of all."""
    raylets, start_raylet = [], services.start_raylet

    def start(*arguments, **options):
        started = start_raylet(*arguments, **options)
        raylets.append(psutil.Process(started.process.pid))
        if len(raylets) <= count:
            started.process.kill()
        return started

    monkeypatch.setattr(services, "start_raylet", start)
    return raylets


def private_ray():
    return connect.connected(config_for("pong", None, {"layout.actors": 1}), 0, lambda: None)


def test_ray_is_started_again_after_its_raylet_died(monkeypatch):
    raylets = kill_raylets(monkeypatch, 1)
    with private_ray():
        assert ray.get(ray.remote(lambda: 7).remote(), timeout=120) == 7
    assert len(raylets) == 2
    assert not any(raylet.is_running() for raylet in raylets)


def test_a_raylet_that_keeps_dying_is_named_as_the_cause(monkeypatch):
    kill_raylets(monkeypatch, 2)
    with pytest.raises(RunError, match="its raylet ended with code -9"), private_ray():
        pass
    assert not ray.is_initialized()
