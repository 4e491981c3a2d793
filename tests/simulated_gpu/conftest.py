import pytest

from tests.simulated_gpu.simulation import simulated_gpu


@pytest.fixture
def gpu():
    with simulated_gpu() as gpu:
        yield gpu
