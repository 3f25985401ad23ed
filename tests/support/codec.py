"""Payload codecs for `payload_codec` to name."""

import os

from temporalio.api.common.v1 import Payload
from temporalio.converter import PayloadCodec


class Cipher(PayloadCodec):
    """It refuses a payload in the clear, so that a path which does without it cannot go unnoticed."""

    def __init__(self):
        key = int(os.environ.get("CIPHER_KEY", "90"))
        self._table = bytes(byte ^ key for byte in range(256))

    async def encode(self, payloads):
        hidden = (each.SerializeToString().translate(self._table) for each in payloads)
        return [Payload(metadata={"encoding": b"binary/hidden"}, data=data) for data in hidden]

    async def decode(self, payloads):
        assert all(each.metadata["encoding"] == b"binary/hidden" for each in payloads)
        return [Payload.FromString(each.data.translate(self._table)) for each in payloads]


class OneWay(Cipher):
    async def decode(self, payloads):
        return list(payloads)
