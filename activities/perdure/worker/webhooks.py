"""Posts one webhook, with the headers and signature of Standard Webhooks."""

import asyncio
import base64
import hmac
import time
from urllib.parse import urlsplit

import httpx2
from temporalio.exceptions import ApplicationError

from perdure.common.values import encode
from perdure.replay.workflow.payloads import Delivery
from perdure.settings.config import signing_key
from perdure.store import inbox, runs
from perdure.worker.context import WorkerContext

_TIMEOUT_SECONDS = 15
_QUIET_ATTEMPTS = 2


async def deliver(delivery: Delivery, attempt: int, worker: WorkerContext) -> None:
    """Posts the webhook. Raises ApplicationError if that fails, so that Temporal retries it."""
    plan = await worker.store.read(runs.plan_of, delivery.run_key)
    body = encode(delivery.body).encode()
    if (fault := await _post(delivery.url, body, _headers(delivery.id, body, worker.notify_secret(plan)))) is None:
        return await worker.store.write(inbox.remove, delivery.run_key, delivery.id)
    # Only the host is named, since the rest of a webhook's URL is often its secret.
    message = f"A webhook has not reached {urlsplit(delivery.url).hostname}: {fault}. It is tried for a day."
    if attempt > _QUIET_ATTEMPTS:
        await worker.store.write(inbox.add, delivery.run_key, delivery.id, message)
    raise ApplicationError(message)


def _headers(delivery_id: str, body: bytes, secret: str | None) -> dict[str, str]:
    now = str(int(time.time()))
    headers = {"content-type": "application/json", "webhook-id": delivery_id, "webhook-timestamp": now}
    if secret:
        signature = hmac.digest(signing_key(secret), f"{delivery_id}.{now}.".encode() + body, "sha256")
        headers["webhook-signature"] = f"v1,{base64.b64encode(signature).decode()}"
    return headers


async def _post(url: str, body: bytes, headers: dict[str, str]) -> str | None:
    """Posts the body, and returns what went wrong or None. It follows no redirect, and reads no response body."""
    try:
        async with (
            asyncio.timeout(_TIMEOUT_SECONDS),
            httpx2.AsyncClient(timeout=None) as client,
            client.stream("POST", url, content=body, headers=headers) as response,
        ):
            return None if response.is_success else f"it answered {response.status_code}"
    except (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError) as error:
        return f"it did not answer ({type(error).__name__})"
