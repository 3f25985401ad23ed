"""No secret that perdure is given is written down or shown, even when it is refused."""

import asyncio
import os
from contextlib import closing

import psycopg
import pytest

from perdure.common.errors import PerdureError
from perdure.planning.requests import read_request
from perdure.store import runs
from perdure.store.database import Store
from support.lab import free_port, script, until
from support.model import KEY, say, turns, use
from support.postgres import PASSWORD

REFUSED_KEY, GRANTED, SIGNING, TOKEN = "dummy-refused-key", "dummy-granted", "dummy-signing", "dummy-repo-token"


def everything_in(url):
    with psycopg.connect(url) as connection:
        tables = connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").fetchall()
        return repr([connection.execute(f"SELECT * FROM {name}").fetchall() for (name,) in tables]).encode()


@pytest.mark.ci_only
def test_no_secret_is_in_the_history_the_store_the_logs_or_any_output(own_lab, postgres, receiver):
    """With full access, where commands get most of the worker's variables."""
    lab, store = own_lab, postgres.new_database()
    lab.home.config_file.write_text(f"api_key_command = \"cat '{(key_file := lab.root / 'key')}'\"")
    key_file.write_text(KEY)
    given = {"PERDURE_STORE": store, "PERDURE_NOTIFY_SECRET": SIGNING, "GRANTED": GRANTED}
    lab.env |= given | {"ANTHROPIC_API_KEY": REFUSED_KEY}  # the model quotes a key that it refuses
    os.environ.update(lab.env)
    lab.model.answer = turns(
        use("Bash", command='env | grep -v ^GRANTED=; test -n "$GRANTED" && echo has it'), say("ok")
    )

    start = ("run", "--script", script("return await agent('a')"), "--env", "GRANTED", "--notify", receiver.url)
    done = [lab.cli(*start, "--id", "a", "--permissions", "full-access")]
    assert done[0].returncode == 5
    del os.environ["ANTHROPIC_API_KEY"]
    lab.call("a", "unpause")
    assert lab.wait("a").result == "ok"
    done.append(lab.cli("doctor"))
    assert "has it" in lab.model.requests[-1].results[0]["content"]
    done.append(lab.cli(*start, "--repo", f"https://me:{TOKEN}@127.0.0.1:{free_port()}/a"))
    until(lambda: receiver.taken("ended"))

    history = lab.temporal(lambda temporal: temporal.get_workflow_handle("a").fetch_history())
    shown = [lab.status("a"), lab.call("a", "history"), lab.call("a", "show", call=1), lab.call("a", "report")]
    places = {
        "output": "".join(each.stdout + each.stderr for each in done).encode(),
        "status, history, show and report": repr(shown).encode(),
        "Temporal": b"".join(event.SerializeToString() for event in history.events),
        "store": everything_in(store),
        "notices": b"".join(post.raw for event in ("paused", "ended") for post in receiver.taken(event)),
        **{str(path): path.read_bytes() for path in lab.home.path.rglob("*") if path.is_file()},
    }
    secrets = (KEY, REFUSED_KEY, GRANTED, SIGNING, TOKEN, PASSWORD)
    assert [(place, secret) for place, data in places.items() for secret in secrets if secret.encode() in data] == []


@pytest.mark.parametrize(
    "password", ["frontback", "front@back", "front/back", "front%back", "front back", "front?back", "1/back"]
)
def test_no_part_of_a_stores_password_is_quoted_however_it_is_written(password):
    url = f"postgresql://localhost:{password}@127.0.0.1:{free_port()}/perdure"
    with pytest.raises(PerdureError) as caught, closing(Store(url)) as store:
        asyncio.run(store.read(runs.recent, 1))
    assert not any(part in str(caught.value) for part in ("front", "back"))


@pytest.mark.parametrize("repo", [f"me:{TOKEN}@host.invalid/a", f"https://host.invalid/a?token={TOKEN}"])
def test_a_repository_is_refused_wherever_its_address_holds_a_token(repo):
    with pytest.raises(PerdureError, match="no user or token"):
        read_request({"name": "n", "repo": repo})
