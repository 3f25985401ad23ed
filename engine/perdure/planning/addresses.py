"""Checks the addresses, refs and pointers in a run's input. They are recorded, so none may hold a password."""

import re
from urllib.parse import SplitResult, unquote, urlsplit

from perdure.common.errors import Refused
from perdure.model.activity_names import fault_in, split_grant
from perdure.model.hosts import endpoints_in

_MAX_LENGTH = 2000
_GIT_SCHEMES = ("https", "http", "ssh", "git", "file")
_SCP_FORM = re.compile(r"(\w[\w.-]*@)?\w[\w.-]*:(?!:|//)")


def check_repo(flag: str, repo: str) -> None:
    if "://" in repo:
        url = _split(flag, repo)
        has_secret = url.password is not None or bool(url.query or (url.scheme != "ssh" and url.username))
        is_known = url.scheme in _GIT_SCHEMES
    else:
        is_known = repo.startswith("/") or bool(_SCP_FORM.match(repo))
        has_secret = bool(re.match(r"[^/@]*:[^/@]*@", repo))
    if has_secret:
        raise Refused(f"{flag} is recorded, so it may hold no user or token. Give the worker a credential helper.")
    if not (is_known and repo.isprintable() and len(repo) <= _MAX_LENGTH):
        raise Refused(f"{flag} is not understood. Give an https or ssh URL, or an absolute path.")


def repo_folder(repo: str) -> str | None:
    """Returns the repository's path if it is on the worker's own disk, and otherwise None."""
    if repo.lower().startswith("file://"):
        return unquote(urlsplit(repo).path)
    return repo if repo.startswith("/") or ":" not in repo else None


def check_ref(flag: str, ref: str) -> None:
    if not (re.fullmatch(r"[^\s:*+-][^\s:*]{0,250}", ref) and ref.isprintable()):
        raise Refused(f"{flag} {ref[:80]!r} is not understood. Give a branch, a tag, a commit or refs/pull/N/head.")


def check_notify_url(flag: str, text: str) -> None:
    url = _split(flag, text)
    if url.username is not None:
        raise Refused(
            f"{flag} is recorded, so it may hold no user or password. Set notify_secret, and check signatures."
        )
    is_plain = text.isprintable() and " " not in text and len(text) <= _MAX_LENGTH
    if not (url.scheme in ("http", "https") and url.hostname and is_plain):
        raise Refused(f"{flag} is not understood. Give a whole URL, such as https://example.com/hook.")


def check_activity(flag: str, grant: str) -> None:
    if fault := fault_in(*split_grant(grant)):
        raise Refused(f"{flag} {grant!r} cannot be used: {fault}. Give NAME or NAME@QUEUE.")


def check_host(flag: str, text: str) -> None:
    try:
        endpoints_in(text)
    except ValueError as error:
        shown = "" if "@" in text else f" {text[:80]!r}"
        raise Refused(
            f"{flag}{shown} is not understood: {error}. Give HOST for its ports 80 and 443, or HOST:PORT, "
            "such as pypi.org, localhost:5432 or [::1]:5432. Repeat the flag for each host."
        ) from None


def is_under(url: str, prefix: str) -> bool:
    """Whether `url` is at or below `prefix`. Only whole segments match, and a `..` segment never does."""
    rest = url.removeprefix(prefix)
    is_whole = not rest or rest == ".git" or prefix.endswith(("/", ":")) or rest[0] in "/?"
    return url.startswith(prefix) and is_whole and ".." not in re.split(r"[/\\?#]", unquote(rest))


def _split(flag: str, text: str) -> SplitResult:
    try:
        url = urlsplit(text)
        url.port  # noqa: B018  reading it is what checks it
    except ValueError:
        raise Refused(f"{flag} is not a valid URL. Check its host and port.") from None
    return url


def check_pointer(flag: str, pointer: str) -> None:
    if not re.fullmatch(r"(/([^~/]|~[01])*)*", pointer):
        raise Refused(f"{flag} takes a JSON pointer into the result, such as /findings, or '' for all of it.")
