"""Loads the payload codec that `payload_codec` names, and explains payloads that cannot be decoded."""

import pkgutil
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Self

from temporalio.api.common.v1 import Payload
from temporalio.converter import (
    DataConverter,
    DefaultFailureConverterWithEncodedAttributes,
    PayloadCodec,
    SerializationContext,
    WithSerializationContext,
)

from perdure.common.errors import Refused
from perdure.settings.config import CODEC_REMEDY

_PLAIN = (b"json/plain", b"binary/plain", b"binary/null", b"json/protobuf", b"binary/protobuf")


class Undecodable(Refused):
    """A payload needs a codec, or a key, that this client does not have."""

    code = "invalid_config"


@cache
def load_codec(setting: str) -> PayloadCodec:
    """The setting names a codec, or a class or function that makes one from no arguments."""
    try:
        found = pkgutil.resolve_name(setting)
        codec = found() if callable(found) and not isinstance(found, PayloadCodec) else found
    except Exception as error:
        remedy = " Install its module beside perdure, or add its folder to PYTHONPATH." * isinstance(error, ImportError)
        raise _bad(setting, f"cannot be loaded: {type(error).__name__}: {error}.{remedy}") from None
    if not isinstance(codec, PayloadCodec):
        raise _bad(setting, f"gives a {type(codec).__name__}. Name a temporalio.converter.PayloadCodec.")
    return codec


async def converter_for(setting: str | None, theirs: DataConverter = DataConverter.default) -> DataConverter:
    """Adds the configured codec, once it has been tried, to a converter that has none."""
    if setting is None or theirs.payload_codec:
        return theirs
    codec, sample = load_codec(setting), Payload(metadata={"encoding": b"json/plain"}, data=b'"perdure"')
    try:
        decoded = await codec.decode(await codec.encode([Payload.FromString(sample.SerializeToString())]))
    except Exception as error:
        raise _bad(setting, f"failed on a sample: {type(error).__name__}: {error}. Check it, and its key.") from None
    if list(decoded or ()) != [sample]:
        raise _bad(setting, "does not decode what it has encoded. Fix it.")
    # By default, the message and stack of a failure are no payloads, and would stay in the clear.
    return replace(theirs, payload_codec=codec, failure_converter_class=DefaultFailureConverterWithEncodedAttributes)


def explaining(converter: DataConverter) -> DataConverter:
    """Returns a converter for a client, which raises Undecodable where the SDK would raise an error of any kind."""
    return replace(converter, payload_codec=_Explaining(converter.payload_codec))


class _Explaining(PayloadCodec, WithSerializationContext):
    def __init__(self, codec: PayloadCodec | None) -> None:
        self._codec = codec

    def with_context(self, context: SerializationContext) -> Self:
        is_aware = isinstance(codec := self._codec, WithSerializationContext)
        return type(self)(codec.with_context(context)) if is_aware else self  # type: ignore[union-attr]

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return await self._codec.encode(payloads) if self._codec else list(payloads)

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        try:
            decoded = await self._codec.decode(payloads) if self._codec else list(payloads)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise Undecodable(f"The payload codec cannot decode what Temporal has ({cause}). Check its key.") from None
        for payload in decoded:
            if (encoding := payload.metadata.get("encoding", b"")) not in _PLAIN:
                name = encoding.decode(errors="replace")
                raise Undecodable(f"Temporal has this encoded as {name!r}, which needs a codec. {CODEC_REMEDY}")
        return decoded


def _bad(setting: str, fault: str) -> Refused:
    return Refused(f"The payload codec {setting} {fault}", code="invalid_config")
