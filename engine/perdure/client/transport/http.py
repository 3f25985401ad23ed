"""Starts and describes workflows through the local server's HTTP API.

Temporal's SDK is slow to import, and `run` and `status` need only these two operations.
"""

import asyncio
import base64
import json
import secrets
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from urllib.parse import quote

from perdure.client.transport.start import WorkflowStart
from perdure.common.errors import Unreachable
from perdure.common.values import Json, JsonObject, encode
from perdure.local.server import LOOPBACK
from perdure.local.state import Services
from perdure.model import names
from perdure.settings.describe import WorkflowDescription

_TIMEOUT_SECONDS = 3


async def describe(services: Services, run_id: str) -> WorkflowDescription | None:
    described = await asyncio.to_thread(_exchange, services, _workflow(run_id), None, harmless=404)
    return WorkflowDescription.of(described) if described else None


async def start(services: Services, start: WorkflowStart) -> None:
    body = {
        "workflowType": {"name": names.WORKFLOW},
        "taskQueue": {"name": start.task_queue},
        "input": {"payloads": [_payload(start.request)]},
        "workflowTaskTimeout": f"{start.task_timeout.seconds}s",
        "requestId": secrets.token_hex(16),
        "workflowIdReusePolicy": f"WORKFLOW_ID_REUSE_POLICY_{start.id_reuse_policy}",
        "workflowIdConflictPolicy": f"WORKFLOW_ID_CONFLICT_POLICY_{start.id_conflict_policy}",
        "userMetadata": {"summary": _payload(start.summary), "details": _payload(start.details)},
    }
    await asyncio.to_thread(_exchange, services, _workflow(start.run_id), json.dumps(body), harmless=409)


def _workflow(run_id: str) -> str:
    return f"/workflows/{quote(run_id, safe='')}?noPayloadShorthand"


def _payload(value: Json) -> JsonObject:
    encoding, data = (base64.b64encode(text.encode()).decode() for text in ("json/plain", encode(value)))
    return {"metadata": {"encoding": encoding}, "data": data}


def _exchange(services: Services, resource: str, body: str | None, *, harmless: int) -> JsonObject | None:
    if services.ports is None:
        raise Unreachable(f"The local worker serves {services.address}. Set TEMPORAL_ADDRESS, or: perdure up --restart")
    path = f"/api/v1/namespaces/{services.namespace}{resource}"
    try:
        with closing(HTTPConnection(LOOPBACK, services.ports.http, timeout=_TIMEOUT_SECONDS)) as connection:
            connection.request("POST" if body else "GET", path, body)
            response = connection.getresponse()
            answer: JsonObject = json.load(response)
    except (OSError, HTTPException, ValueError) as error:
        raise Unreachable(f"Temporal at {services.address} did not answer ({error}). See: perdure doctor") from None
    if response.status == harmless and "amespace" not in str(answer.get("details")):
        return None
    if response.status != 200:
        raise Unreachable(f"Temporal at {services.address} failed: {answer.get('message')}")
    return answer
