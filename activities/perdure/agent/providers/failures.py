"""Classifies the errors that providers report, as far as an error itself says whose fault it is."""

import re
from collections.abc import Iterable

from perdure.agent.provider import ErrorKind, ProviderError
from perdure.common.text import one_line

_NO_CREDIT = re.compile(r"credit balance|usage limits|spend(ing)? (limit|cap)|insufficient_quota", re.I)
_TOO_LONG = re.compile(r"prompt is too long|context[ _](window|limit|size|length)|too (many images|much media)", re.I)
_SHORTEST_SECRET = 8


def kind_of(status: int | None, said: str) -> ErrorKind:
    """Returns the kind of a failure. No status means that the request or its reply was lost."""
    if status in (401, 402):
        return "credentials"
    if status == 413 or (status in (400, None) and _TOO_LONG.search(said)):
        return "too_long"
    return "outage" if status is None or status in (200, 408, 409, 429) or status >= 500 else "rejected"


def without_secrets(said: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        said = said.replace(secret, "[the key]") if len(secret) >= _SHORTEST_SECRET else said
    return one_line(said, 500)


def account_error(said: str) -> str:
    return f"The provider refused the key or the account: {said}"


def classify_failure(
    status: int | None, said: str, *, secrets: Iterable[str], key_remedy: str = "", may_be_billed: bool
) -> ProviderError:
    """Returns the error of a program. A program cannot send a probe, so its wording must say whose fault it is."""
    message, kind = without_secrets(said, secrets), kind_of(status, said)
    if kind == "credentials" or status == 403 or (status == 400 and _NO_CREDIT.search(said)):
        return ProviderError("credentials", f"{account_error(message)} {key_remedy}".strip())
    return ProviderError(kind, message, may_be_billed=may_be_billed and kind != "too_long")
