"""Number types for settings, including counts written like 500k or 2e6."""

import re
from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator, Field

_MULTIPLIERS = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}
_COUNT = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d{1,2})?) ?([kmb]?)")


def parse_count(value: object) -> int:
    """Reads 2000000, 2e6, 2M, 500k and 2_000_000."""
    match = _COUNT.fullmatch(str(value).strip().lower().replace("_", ""))
    number = Decimal(match[1]) * _MULTIPLIERS[match[2]] if match else None
    if number is None or number != number.to_integral_value():
        raise ValueError("should be a whole number, such as 8, 500k, 2M or 2e6")
    if abs(number) >= 2**63:
        raise ValueError("is too large")
    return int(number)


def _refuse_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


Count = Annotated[int, BeforeValidator(parse_count), Field(ge=0)]
PositiveCount = Annotated[int, BeforeValidator(parse_count), Field(ge=1)]
Real = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_refuse_boolean)]
NonNegative = Annotated[Real, Field(ge=0)]
Positive = Annotated[Real, Field(gt=0)]
Fraction = Annotated[Real, Field(ge=0, le=1)]
