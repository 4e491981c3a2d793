import pytest

from joyride import InputError
from joyride.networks.weights import with_prefixes

NAMES = ["encoder.1.weight", "encoder.1.bias", "encoder.10.weight", "encoder_norm.weight", "head.weight"]


def test_a_prefix_is_made_of_whole_parts():
    assert with_prefixes(NAMES, ["encoder"], "net.freeze") == NAMES[:3]
    assert with_prefixes(NAMES, ["head.weight", "encoder.1"], "net.freeze") == [*NAMES[:2], "head.weight"]


@pytest.mark.parametrize(
    ("prefix", "choices"),
    [
        ("enc", "encoder, encoder_norm, head"),
        ("", "encoder, encoder_norm, head"),
        ("encoder.2", "encoder.1, encoder.10"),
    ],
)
def test_a_prefix_that_matches_nothing_is_refused_with_the_real_ones(prefix, choices):
    with pytest.raises(InputError, match=f"net.freeze: no weights lie under '{prefix}'. Choose from {choices}$"):
        with_prefixes(NAMES, ["head", prefix], "net.freeze")
