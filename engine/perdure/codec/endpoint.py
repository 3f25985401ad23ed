"""Serves Temporal's codec protocol over HTTP to callers that have the token, and transcripts to those given a link."""

import asyncio
import hmac
import re
import socket
import time
from contextlib import closing
from functools import partial

import structlog
from aiohttp import web
from aiohttp.typedefs import Handler
from google.protobuf.json_format import MessageToJson, Parse, ParseError
from temporalio.api.common.v1 import Payload, Payloads
from temporalio.converter import PayloadCodec

from perdure.codec.claims import Claims
from perdure.common.errors import PerdureError, Refused
from perdure.common.serving import serving
from perdure.common.text import printable
from perdure.model.calls import CallId
from perdure.settings.codec import converter_for
from perdure.settings.config import Config
from perdure.settings.home import Home
from perdure.store import runs
from perdure.store.database import Store
from perdure.store.details import call_detail
from perdure.views.transcript import heading_of, passages_of

MOST_SHOWN_BYTES = 4 << 20
"""The UI decodes every payload on a page unasked, so a larger one is only given as a download."""
_MOST_SENT_BYTES, _MOST_REQUEST_BYTES = 64 << 20, 8 << 20
_LINK_SECONDS = 24 * 3600
_HEADERS = {
    # No cookie is read, so a page of another origin can do nothing without the token.
    "Access-Control-Allow-Origin": "*",
    "Access-Control-Allow-Headers": "Content-Type, X-Namespace, Authorization, Authorization-Extras",
    "Access-Control-Max-Age": "600",
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; sandbox",
    "X-Content-Type-Options": "nosniff",
}

log = structlog.get_logger()


async def serve(listener: socket.socket, home: Home, config: Config, namespace: str, token: str) -> None:
    """Serves until it is cancelled."""
    codec = (await converter_for(config.payload_codec)).payload_codec
    with closing(Store(config.store_url(home))) as store:
        async with serving(Endpoint(store, namespace, codec, token).application(), listener):
            await asyncio.Future()


class Endpoint:
    def __init__(self, store: Store, namespace: str, codec: PayloadCodec | None, token: str) -> None:
        self._store, self._claims, self._token = store, Claims(store, namespace, codec), token

    def application(self) -> web.Application:
        application = web.Application(client_max_size=_MOST_REQUEST_BYTES, middlewares=[_answer_plainly])
        action = "{action:encode|decode|download}"
        application.add_routes(
            [
                web.post(f"/{action}", self._convert),
                web.post(f"/{{token}}/{action}", self._convert),
                web.get(r"/transcript/{key}/{number:\d{1,9}}/{until:\d{1,12}}/{signature}", self._transcript),
            ]
        )
        return application

    async def _convert(self, request: web.Request) -> web.Response:
        # The UI can send no fixed header, so the token may be part of its endpoint's URL.
        bearer = re.sub("(?i)^bearer +", "", request.headers.get("Authorization", ""))
        if not _is_same(request.match_info.get("token") or bearer, self._token):
            raise web.HTTPUnauthorized(text="The token is wrong.", headers={"WWW-Authenticate": "Bearer"})
        try:
            given = list(Parse(await request.read(), Payloads(), ignore_unknown_fields=True).payloads)
        except (ParseError, UnicodeError):
            raise web.HTTPBadRequest(text='Send {"payloads": [...]}, as the Temporal UI does.') from None
        is_encoding = request.match_info["action"] == "encode"
        payloads = await self._claims.encoded(given) if is_encoding else await self._decoded(given, request)
        return web.json_response(text=MessageToJson(Payloads(payloads=payloads), indent=None))

    async def _decoded(self, given: list[Payload], request: web.Request) -> list[Payload]:
        room, found = _MOST_SENT_BYTES if request.match_info["action"] == "download" else MOST_SHOWN_BYTES, []
        for payload in given:
            try:
                payload = await self._claims.decoded(payload, room, partial(self._link_to, request))
            except PerdureError:
                raise
            except Exception as error:  # a user's codec may raise anything, and the other payloads are still of use
                log.warning("codec.undecodable", cause=type(error).__name__)
            found.append(payload)
            room -= payload.ByteSize()
        return found

    def _link_to(self, request: web.Request, call: CallId) -> str:
        """The link lacks the token, so that passing it on gives away one transcript and no more."""
        path = f"{call.run_key}/{call.number}/{int(time.time()) + _LINK_SECONDS}"
        scheme = request.headers.get("X-Forwarded-Proto", request.scheme)
        host = request.headers.get("X-Forwarded-Host", request.host) + request.headers.get("X-Forwarded-Prefix", "")
        return f"{scheme}://{host}/transcript/{path}/{self._signature(path)}"

    def _signature(self, path: str) -> str:
        return hmac.new(self._token.encode(), path.encode(errors="replace"), "sha256").hexdigest()[:32]

    async def _transcript(self, request: web.Request) -> web.Response:
        key, number, until, signature = (request.match_info[name] for name in ("key", "number", "until", "signature"))
        if not _is_same(signature, self._signature(f"{key}/{number}/{until}")) or int(until) < time.time():
            raise web.HTTPForbidden(text="This link is wrong or has expired. Open the call in the Temporal UI again.")
        if (run := await self._store.read(runs.by_key, key)) is None:
            raise web.HTTPNotFound(text="The run has been deleted.")
        detail = await self._store.read(call_detail, run, int(number))
        passages = (text for _, text in passages_of(detail, whole=True))
        return web.Response(text=printable("\n".join([run.run_id, heading_of(detail), *passages])))


def _is_same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())


@web.middleware
async def _answer_plainly(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Answers a browser's preflight, turns errors into text, and adds the headers that every response needs."""
    try:
        response = web.Response(status=204) if request.method == "OPTIONS" else await handler(request)
    except web.HTTPException as error:
        error.headers.update(_HEADERS)
        raise
    except Refused as refused:
        response = web.Response(status=404, text=printable(str(refused)))
    except PerdureError:
        response = web.Response(status=503, text="The store cannot be read. Run perdure doctor.")
    response.headers.update(_HEADERS)
    return response
