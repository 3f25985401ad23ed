"""A program that finds credentials with a cloud's own library, and prints them as JSON.

The libraries block, read `os.environ` and cache what they find. In a process of their own they hold up no agent, see
only the variables of one run, and find a new login at once.
"""

import json
import os
import socket
import sys
from datetime import UTC
from typing import Any


def bedrock() -> dict[str, Any]:
    import botocore.exceptions
    import botocore.session

    session = botocore.session.Session()
    if not (region := os.environ.get("AWS_REGION") or session.get_config_variable("region")):
        return {}
    if token := os.environ.get("AWS_BEARER_TOKEN_BEDROCK"):
        return {"region": region, "token": token}
    session.set_config_variable("region", region)
    if (credentials := session.get_credentials()) is None:
        raise botocore.exceptions.NoCredentialsError
    keys, expiry = credentials.get_frozen_credentials(), getattr(credentials, "_expiry_time", None)
    found = {"region": region, "key_id": keys.access_key, "key": keys.secret_key, "token": keys.token}
    return found | {"expires_at": expiry and expiry.timestamp()}


def vertex() -> dict[str, Any]:
    project = os.environ.get("ANTHROPIC_VERTEX_PROJECT_ID") or os.environ.get("GOOGLE_CLOUD_PROJECT")
    if token := os.environ.get("CLOUDSDK_AUTH_ACCESS_TOKEN"):
        return {"project": project, "token": token}
    import google.auth
    from google.auth.transport.requests import Request

    found: tuple[Any, str | None] = google.auth.default(scopes=["https://www.googleapis.com/auth/cloud-platform"])
    credentials, own_project = found
    credentials.refresh(Request())
    expires_at = credentials.expiry and credentials.expiry.replace(tzinfo=UTC).timestamp()
    return {"project": project or own_project, "token": credentials.token, "expires_at": expires_at}


def foundry() -> dict[str, Any]:
    if key := os.environ.get("ANTHROPIC_FOUNDRY_API_KEY"):
        return {"key": key}
    if token := os.environ.get("ANTHROPIC_FOUNDRY_AUTH_TOKEN"):
        return {"token": token}
    from azure.identity import DefaultAzureCredential

    found = DefaultAzureCredential().get_token("https://ai.azure.com/.default")
    return {"token": found.token, "expires_at": found.expires_on}


def _is_network_error(error: BaseException | None) -> bool:
    while error and not isinstance(error, ConnectionError | TimeoutError | socket.gaierror):
        error = error.__cause__ or error.__context__
    return error is not None


def main() -> None:
    try:
        found = {"bedrock": bedrock, "vertex": vertex, "foundry": foundry}[sys.argv[1]]()
    except Exception as error:  # only its type is reported, because its text can quote a key file
        found = {"error": type(error).__name__, "is_outage": _is_network_error(error)}
    print("\n" + json.dumps(found))


if __name__ == "__main__":
    main()
