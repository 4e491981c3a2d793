"""The one place in this folder that knows Joyride's internals."""

import contextlib
from unittest import mock

from torch import nn


@contextlib.contextmanager
def plain_layers():
    """Switches off the CPU kernels, which round otherwise than torch's layers. Yields the settings that runs need."""
    with (
        mock.patch("joyride.networks.encoders.encode_against_background", return_value=None),
        mock.patch("joyride.networks.kernels.sparse_linear.Dense.forward", nn.Linear.forward),
    ):
        yield {}
