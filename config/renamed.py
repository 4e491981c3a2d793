"""Earlier names of settings and of their values. They still work, in commands and in stored files."""

from typing import Any

KEYS = {
    "net.deviation": "net.std",
    "net.deviation_start": "net.std_start",
    "net.deviation_floor": "net.std_floor",
    "algo.epsilon_ladder": "algo.per_actor_epsilon",
    "icm.bonus_weight": "icm.weight",
    "icm.normalized_weight": "icm.weight",
}
VALUES = {
    "env.kind": {"picture": "image"},
    "algo.pacing": {"lockstep": "synchronous", "free": "asynchronous"},
}
# These names said two things at once.
_IMPLIED = {
    "icm.bonus_weight": {"icm.normalize": False},
    "icm.normalized_weight": {"icm.normalize": True, "icm.balance": False},
}


def current_settings(key: str, value: Any) -> dict[str, Any]:
    """What `key = value` says, in today's names."""
    if key == "icm.bonus_weight" and value is None:
        return {"icm.normalize": True}
    if key in VALUES and isinstance(value, str):
        value = VALUES[key].get(value, value)
    return {KEYS.get(key, key): value} | _IMPLIED.get(key, {})
