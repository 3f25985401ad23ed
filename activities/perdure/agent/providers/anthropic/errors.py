"""Reads the errors of the Messages API, and of the gateways and clouds that serve it."""

import re
import time
from collections.abc import Iterable
from email.utils import mktime_tz, parsedate_tz

import httpx2

from perdure.agent.provider import ProviderError
from perdure.agent.providers.failures import account_error, kind_of, without_secrets
from perdure.common.values import Json, JsonObject

_LONGEST_RETRY_AFTER = 3600.0
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "overloaded_error": 529,
    # Bedrock's, as they are spelt in mid-stream
    "validationException": 400,
    "modelTimeoutException": 408,
    "throttlingException": 429,
    "serviceUnavailableException": 503,
    # Google's
    "INVALID_ARGUMENT": 400,
    "UNAUTHENTICATED": 401,
    "RESOURCE_EXHAUSTED": 429,
    "UNAVAILABLE": 503,
}
_MEANT_STATUS = {
    **dict.fromkeys(("ExpiredTokenException", "UnrecognizedClientException", "InvalidSignatureException"), 401),
    "ServiceQuotaExceededException": 429,
    **dict.fromkeys(("ModelErrorException", "ModelStreamErrorException", "CANCELLED"), 500),
}
"""The clouds send these errors with a 4xx status that would blame the request."""
_ACCOUNT_CODE = re.compile(r"spend_limit|on_hold|billing|insufficient_quota")
"""Matches the error codes that blame the account. Some come with a 429, which waiting does not cure."""
_NO_WEB = re.compile(r"web[ _](search|fetch)", re.I)
_ID_HEADERS = ("request-id", "x-request-id", "x-amzn-requestid", "apim-request-id")


def api_error(
    response: httpx2.Response, body: Json, *, secrets: Iterable[str], may_be_billed: bool = False
) -> ProviderError:
    """Converts an error to a ProviderError. One in mid-stream has the status 200, so its type is used."""
    details, headers = _details(body), response.headers
    name = _type_of(details, headers)
    sent = _STATUS_OF_TYPE.get(name, 500) if response.is_success else response.status_code
    status = _MEANT_STATUS.get(name, sent)
    said = without_secrets(f"{sent} {name}: {details.get('message', body)}", secrets)
    more = details.get("details")
    code = more.get("error_code") if isinstance(more, dict) else details.get("code")
    kind = "credentials" if _ACCOUNT_CODE.search(str(code)) else kind_of(status, said)
    # `x-should-retry: false` is ignored. It is meant for callers that wait seconds, and a run can wait for days.
    if kind == "rejected" and headers.get("x-should-retry") == "true":
        kind = "outage"
    if kind == "credentials":
        said = account_error(said)
    elif kind == "rejected" and _NO_WEB.search(said):
        said += " If there are no web tools here, set web_tools = false in config.toml."
    return ProviderError(
        kind,
        said,
        status=status,
        retry_after=min(_retry_after(headers), _LONGEST_RETRY_AFTER),
        may_be_billed=may_be_billed,
        request_id=request_id_of(response),
    )


def request_id_of(response: httpx2.Response) -> str | None:
    return next((response.headers[name][:200] for name in _ID_HEADERS if name in response.headers), None)


def _type_of(details: JsonObject, headers: httpx2.Headers) -> str:
    """Returns an error's name, from where Anthropic, Google, Azure or Amazon puts it."""
    names = *map(details.get, ("type", "status", "code")), headers.get("x-amzn-errortype", "").partition(":")[0]
    return next((name for name in names if isinstance(name, str) and name and not name.isdigit()), "error")


def _details(body: Json) -> JsonObject:
    match body:
        case [first, *_]:
            return _details(first)
        case {"error": dict(details)}:
            return details
        case {"message": message} | {"Message": message} | {"error": message} | {"detail": message}:
            return {"message": message}
    return {}


def _retry_after(headers: httpx2.Headers) -> float:
    for name, in_a_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d+)?", headers.get(name, "")):
            return float(headers[name]) / in_a_second
    moment = parsedate_tz(headers.get("retry-after", ""))
    return max(0.0, mktime_tz(moment) - time.time()) if moment else 0.0
