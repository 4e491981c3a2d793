"""Keeps passwords and keys in a run's settings out of `status`, reports and the page, which others get to see."""

import functools
import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from .saved_run import SavedRun
from .variants import text

_SECRET_NAME = re.compile(
    r"(token|secret|passw(or)?d|passphrase|credential|authorization|(api|access|private|licen[sc]e)[-_]?key)s?(?![a-z])",
    re.IGNORECASE,
)
_IN_URL = re.compile(r"://[^/@:\s]*:([^/\s]+)@|[?&](?:\w*token|\w*key|sig|signature|password)=([^&\s]+)", re.IGNORECASE)
_MIN_LENGTH = 4  # a shorter one would be found in any text


class Redaction:
    """Turns each secret of some runs into a mark, by which two of them can still be told apart."""

    def __init__(self, runs: Iterable[SavedRun]) -> None:
        found = {secret for run in runs for secret in _secrets_in(run.settings, False) if len(secret) >= _MIN_LENGTH}
        self._secrets = sorted(found, key=len, reverse=True)

    def __call__(self, value: Any) -> str:
        shown = text(value)
        for secret in self._secrets:
            for form in (secret, text([secret])[2:-2], repr(secret)[1:-1]):  # as it is, in JSON, and in an error
                if form in shown:
                    shown = shown.replace(form, _mark(secret))
        return shown


@functools.cache
def _mark(secret: str) -> str:
    """The same each time, so that `--label` can name a variant. The hash is slow and short, to help no guess."""
    digest = hashlib.scrypt(secret.encode(errors="replace"), salt=b"joyride", n=2**14, r=8, p=1, dklen=2)
    return f"(hidden {digest.hex()})"


def _secrets_in(value: Any, is_secret: bool) -> Iterator[str]:
    if isinstance(value, str):
        yield from [value] if is_secret else (each for match in _IN_URL.findall(value) for each in match)
    elif isinstance(value, Mapping):
        for name, each in value.items():
            if isinstance(each, str | list | Mapping):
                yield from _secrets_in(each, is_secret or bool(_SECRET_NAME.search(name)))
    elif isinstance(value, list):
        for each in value:
            yield from _secrets_in(each, is_secret)
