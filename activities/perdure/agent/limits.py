"""How many tokens a model takes and gives. The limits come from its id or config.toml, and its errors lower them."""

import re
from dataclasses import dataclass

from perdure.settings.config import SMALLEST_CONTEXT

_NUMBER = r"(\d{1,3}(?:,\d{3})+|\d+)"
_CONTEXT = tuple(
    re.compile(pattern, re.I)
    for pattern in (
        rf"\d \+ \d+ > {_NUMBER}",
        rf"\+ \D{{1,40}}<= {_NUMBER}",
        rf"tokens > {_NUMBER} maximum",
        rf"(?:context[ _](?:window|limit|size|length)|n_ctx|max_model_len)\D{{0,25}}{_NUMBER}",
    )
)
_ABOUT_OUTPUT = re.compile(r"max\w*[ _]tokens|(output|completion)[ _]tokens", re.I)
_MAXIMUM = re.compile(rf"(?:\d >|<=|at most|limit of|maximum of|less than or equal to|\[1,) `?{_NUMBER}", re.I)
_ABOUT_SIZE = re.compile(r"tokens|context|length|too (long|large|big)", re.I)


@dataclass
class TokenLimits:
    context: int
    output: int

    def learn(self, said: str, input_tokens: int, max_tokens: int) -> bool:
        """Lowers a limit to what an error states, if the request can have exceeded that. Returns whether it did."""
        if found := next(filter(None, (pattern.search(said) for pattern in _CONTEXT)), None):
            stated = _value(found[1])
            if is_lower := SMALLEST_CONTEXT <= stated < min(self.context, input_tokens + max_tokens):
                self.context = stated
            return is_lower or self._is_exceeded_by(max_tokens)
        if is_about_output(said) and (found := _MAXIMUM.search(said)) and 0 < _value(found[1]) < max_tokens:
            self.output = min(self.output, _value(found[1]))
        return self._is_exceeded_by(max_tokens)

    @property
    def longest_reply(self) -> int:
        """The highest `max_tokens`. Many servers count it against the context, so it leaves most of that to input."""
        return min(self.output, self.context // 4)

    def _is_exceeded_by(self, max_tokens: int) -> bool:
        """This is also true of a request that was sent before another one's error lowered a limit."""
        return max_tokens > self.longest_reply


def is_about_output(said: str) -> bool:
    return bool(_ABOUT_OUTPUT.search(said))


def is_about_size(said: str) -> bool:
    return bool(_ABOUT_SIZE.search(said))


def _value(number: str) -> int:
    return int(number.replace(",", ""))
