"""Unpacks the home that a release recorded, and reads its runs.

A home holds the path of its root in files, JSON and protobuf messages. The archive has a placeholder there, and a real
root is padded to the same length, so that one can take the other's place without any of those formats being parsed.
"""

import hashlib
import json
import re
import sqlite3
import tarfile
from contextlib import chdir, closing
from pathlib import Path

import msgspec
from click.testing import CliRunner

from perdure.cli import main
from support.model import _prefix_digest

RELEASES = Path(__file__).parents[1] / "releases"
PLACEHOLDER = "/recorded".ljust(160, "_")
DATABASES = ("state/store.db", "state/temporal.db")


def padded_root(parent):
    """Gives a new folder whose path is as long as the placeholder."""
    root = str(parent.resolve() / "root").ljust(len(PLACEHOLDER), "_")
    assert len(root) == len(PLACEHOLDER), f"{parent} is too long a path. Give pytest a shorter --basetemp."
    assert json.dumps(root) == f'"{root}"', f"JSON would escape a character in {parent}. Give another --basetemp."
    Path(root).mkdir()
    return Path(root)


def unpack(release, parent):
    """Gives the root of a copy of the release's home and workspace, and the notes that go with them."""
    root = padded_root(parent)
    with tarfile.open(release / "home.tar.xz") as archive:
        archive.extractall(root, filter="data")
    return root, relocate(root, json.loads((release / "notes.json").read_text()), PLACEHOLDER, str(root))


def relocate(root, notes, old, new):
    """Makes the home in `root` what it would be if it had been recorded in `new`, and gives its notes likewise."""
    moved = json.loads(json.dumps(notes).replace(old, new))
    swaps = {old: new}
    # A schedule's runs have their grants only while the store holds the digest of its request.
    for before, after in zip(notes["schedules"], moved["schedules"], strict=True):
        swaps[_request_digest(before["request"])] = _request_digest(after["request"])
    # The model signs its thinking with a digest of all that came before, and the system prompt names the workspace.
    for body in moved["in_flight"].values():
        for index, message in enumerate(body["messages"]):
            for block in message["content"]:
                if block["type"] == "thinking":
                    swaps[block["signature"].partition(".")[0]] = _prefix_digest(body, index)
    rewrite(root, swap := _swapping(swaps))
    return json.loads(swap(json.dumps(notes).encode()))


def rewrite(root, change):
    """Applies a function of bytes to every file and stored value, and files each blob under its new digest."""
    for path in plain_files(root):
        if (changed := change(data := path.read_bytes())) != data:
            path.write_bytes(changed)
    for name in DATABASES:
        _rewrite_database(root / name, change)
    with closing(sqlite3.connect(root / "state/store.db")) as store:
        digests = {
            old: hashlib.sha256(data).hexdigest() for old, data in store.execute("SELECT digest, data FROM blobs")
        }
    if stale := {old: new for old, new in digests.items() if old != new}:
        rewrite(root, _swapping(stale))


def plain_files(root):
    """Leaves out the databases, in which a value may be split over several pages."""
    databases = tuple(str(root / name) for name in DATABASES)
    return [path for path in sorted(root.rglob("*")) if path.is_file() and not str(path).startswith(databases)]


def stored_values(database):
    """Yields the table, column and bytes of each distinct text or blob."""
    tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0").fetchall()
    for (table,) in tables:
        for _, column, *_ in database.execute(f'PRAGMA table_info("{table}")').fetchall():
            query = f"""SELECT DISTINCT CAST("{column}" AS BLOB) FROM "{table}" WHERE typeof("{column}") IN ('text', 'blob')"""
            for (value,) in database.execute(query).fetchall():
                yield table, column, value


def _rewrite_database(path, change):
    with closing(sqlite3.connect(path)) as database, database:
        for table, column, value in stored_values(database):
            if (changed := change(value)) != value:
                assert len(changed) == len(value), "A protobuf message states the length of each of its strings."
                database.execute(
                    f"""UPDATE "{table}" SET "{column}" = iif(typeof("{column}") = 'text', CAST(:new AS TEXT), :new)
                    WHERE CAST("{column}" AS BLOB) = :old""",
                    {"new": changed, "old": value},
                )


def _swapping(swaps):
    encoded = {old.encode(): new.encode() for old, new in swaps.items()}
    pattern = re.compile(b"|".join(map(re.escape, encoded)))
    return lambda data: pattern.sub(lambda found: encoded[found[0]], data)


def _request_digest(request):
    return hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()[:32]


def printed(lab, *arguments):
    """Gives each line that a command prints with --json. It runs in this process, whose environment must be the lab's."""
    with chdir(lab.workspace.path):
        done = CliRunner().invoke(main, [*arguments, "--json"], catch_exceptions=False)
    assert done.stdout, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def readings_of(lab, run_id):
    """Gives what each reader says of an ended run."""
    roster = json.loads(msgspec.json.encode(lab.call(run_id, "roster")))
    [listed] = printed(lab, "list", "--limit", "999")
    return {
        "status": printed(lab, "status", run_id),
        "history": printed(lab, "history", run_id),
        "show": {call: printed(lab, "show", run_id, call) for call in roster["calls"]},
        "roster": roster,
        "list": [each for each in listed if each["run_id"] == run_id],
    }


def differences(then, now, place=""):
    """Yields each field of `then` that `now` lacks, or has with another value. New fields are allowed."""
    if isinstance(then, dict) and isinstance(now, dict):
        for name, value in then.items():
            if name in now:
                yield from differences(value, now[name], f"{place}/{name}")
            else:
                yield f"{place}/{name} is lost"
    elif isinstance(then, list) and isinstance(now, list):
        if len(then) != len(now):
            yield f"{place} had {len(then)} items, and has {len(now)}"
        for index, (before, after) in enumerate(zip(then, now, strict=False)):
            yield from differences(before, after, f"{place}/{index}")
    elif then != now or isinstance(then, bool) != isinstance(now, bool):
        yield f"{place} was {then!r}, and is {now!r}"
