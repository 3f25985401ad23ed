"""Checks that Temporal has perdure's search attributes, by which runs can be filtered in its UI.

A workflow that sets an unregistered attribute is stuck permanently.
"""

from collections.abc import Mapping
from datetime import timedelta

from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest, ListSearchAttributesRequest
from temporalio.client import Client
from temporalio.service import RPCError

from perdure.model.names import LABELS_ATTRIBUTE, SEARCH_ATTRIBUTES

_TYPES = {
    "Keyword": IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD,
    "KeywordList": IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD_LIST,
}


async def is_searchable(client: Client, attributes: Mapping[str, str] = SEARCH_ATTRIBUTES) -> bool:
    request = ListSearchAttributesRequest(namespace=client.namespace)
    try:
        listed = await client.operator_service.list_search_attributes(request, timeout=timedelta(seconds=2))
    except RPCError:  # not every client has permission to ask
        return False
    return all(listed.custom_attributes.get(name) == _TYPES[kind] for name, kind in attributes.items())


async def has_label_attribute(client: Client) -> bool:
    return await is_searchable(client, {LABELS_ATTRIBUTE: "KeywordList"})


async def add_label_attribute(client: Client) -> None:
    """Raises RPCError."""
    attributes = {LABELS_ATTRIBUTE: _TYPES["KeywordList"]}
    request = AddSearchAttributesRequest(namespace=client.namespace, search_attributes=attributes)
    await client.operator_service.add_search_attributes(request)
