"""Classifies the errors that providers report."""

import re
from collections.abc import Iterable

from perdure.agent.provider import ProviderError
from perdure.common.text import one_line

_NO_CREDIT = re.compile(r"credit balance|usage limits|spend(ing)? (limit|cap)|insufficient_quota", re.I)
_TOO_LONG = re.compile(r"prompt is too long|context[ _](window|limit|size|length)|too (many images|much media)", re.I)
_SHORTEST_SECRET = 8


def classify_failure(
    status: int | None, said: str, *, secrets: Iterable[str], key_remedy: str = "", may_be_billed: bool
) -> ProviderError:
    """Returns the ProviderError for a failure, with secrets hidden. No status means the request or reply was lost."""
    for secret in secrets:
        said = said.replace(secret, "[the key]") if len(secret) >= _SHORTEST_SECRET else said
    message = one_line(said, 500)
    if status in (401, 402, 403) or (status == 400 and _NO_CREDIT.search(said)):
        return ProviderError(
            "credentials", f"The provider refused the key or the account: {message} {key_remedy}".strip()
        )
    if status == 413 or (status in (400, None) and _TOO_LONG.search(said)):
        return ProviderError("too_long", message)
    if status is None or status in (200, 408, 409, 429) or status >= 500:
        return ProviderError("outage", message, may_be_billed=may_be_billed)
    return ProviderError("rejected", message, may_be_billed=may_be_billed)
