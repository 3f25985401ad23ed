"""Freezes the perdure that is installed beside this Python: python tests/releases/record.py NAME

Install the release itself, with its dev extra, and name it by its commit. It gets a folder here, which is never
recorded again, since it stands for what that release's users have:

- home.tar.xz holds a home and its git workspace, as they were when the services were killed.
- notes.json holds the home's schedules, and the requests to the model that had no reply.
- readings.json holds what the release said of each ended run.
- interface.json describes its public interface.

The home must mean the same in ten years. So no run has a timer or a timeout, the schedule is paused, and Temporal keeps
ended runs for a century. A schedule whose time never comes would not do, because Temporal deletes it after a week.
"""

import base64
import getpass
import json
import os
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support.interface import PARTS
from support.lab import Lab, script, until
from support.model import deliver, fail, say, turns, use
from support.releases import (
    DATABASES,
    PLACEHOLDER,
    RELEASES,
    padded_root,
    plain_files,
    printed,
    readings_of,
    relocate,
    rewrite,
    stored_values,
    unpack,
)

CONFIG = 'retention = "36500d"\n{}\n[aliases]\nfast = "claude-haiku-4-5"\n'
# These are read before the environment is replaced.
HOST, USER = socket.gethostname(), getpass.getuser()
PLACES = {sys.prefix, sys.base_prefix, str(RELEASES.parents[1]), str(Path.home())} - {"/", "/usr"}


class Recording:
    """Each run's id is its name. Unless a prompt has replies of its own, the model says it back with "then" added."""

    def __init__(self, lab):
        self.lab, self.replies, self.in_flight = lab, {}, {}
        lab.model.answer = lambda request: self.replies.get(request.prompt, self.usual)(request)

    def usual(self, request):
        return say(f"{request.prompt} then" if request.tools else "A summary.")

    def hold(self, request):
        self.in_flight[request.prompt] = request.body
        return self.lab.model.hold(request)

    def start(self, name, body, **options):
        return self.lab.start(script=script(body, name=name), id=name, **options)

    def expect(self, run_id, status):
        until(lambda: self.lab.model.faults or self.lab.status(run_id).status != "running", 30)
        assert self.lab.model.faults == []
        summary = self.lab.status(run_id)
        assert summary.status == status, summary

    def cut_short(self, prompt):
        """Has that agent add a line to a file, and then wait for a reply that does not come."""
        command = f"echo once >> {prompt.replace(' ', '-')}.log; echo appended"
        self.replies[prompt] = turns(use("Bash", command=command), self.hold)

    def await_requests(self, *prompts):
        until(lambda: self.in_flight.keys() >= set(prompts))

    def writes(self, prompt, file):
        self.replies[prompt] = turns(use("Write", file_path=file, content=f"{prompt}\n"), self.usual)


def in_order(*replies):
    """Gives one reply for each request, whatever its turn."""
    left = list(replies)
    return lambda _request: left.pop(0)


def completed(it):
    it.lab.workspace.write("kid.js", script("return await agent(args)", name="kid"))
    it.replies["count"] = in_order(fail(529, retry_after="0"), say("Two."), deliver({"n": "two"}), deliver({"n": 2}))
    # The first reply fills the model's context, so the agent's work is summarised.
    full = use("Read", file_path="README")
    full.usage = {"input_tokens": 190_000}
    it.replies["read"] = in_order(full, say("read then"))
    it.writes("isolated", "isolated.txt")
    body = """
        phase('Ask')
        const schema = { type: 'object', required: ['n'], properties: { n: { type: 'integer' } } }
        const said = [await agent('count', { schema, effort: 'low' }), await agent('read', { model: 'fast', label: 'Reader' })]
        log('Asked ☃')
        phase('Work')
        said.push(await agent('isolated', { isolation: 'worktree' }), await workflow({ scriptPath: 'kid.js' }, 'child'))
        await new Promise(done => setTimeout(done, 10))
        perdure.checkpoint({ said: said.length })
        return [...said, await perdure.exec('echo out; echo err >&2; exit 3'), await perdure.ask('Well?'), args]"""
    it.expect(run_id := it.start("completed", body, args={"given": 1}, allow_exec=True, max_cost=50), "waiting")
    it.lab.call(run_id, "history")  # The store then holds the first part of this history, and none of the others.
    it.lab.call(run_id, "answer", value="well")
    it.expect(run_id, "completed")


def degraded(it):
    it.replies |= {"rejected": in_order(fail(400)), "restarted": it.lab.model.hold, "skipped": it.lab.model.hold}
    run_id = it.start(
        "degraded", "return await parallel(['restarted', 'skipped', 'rejected'].map(p => () => agent(p)))"
    )
    until(lambda: {"restarted", "skipped"} <= set(it.lab.model.prompts))
    del it.replies["restarted"]
    it.lab.call(run_id, "restart", call=1)
    it.lab.call(run_id, "skip", call=2)
    it.expect(run_id, "degraded")


def failed(it):
    it.expect(it.start("failed", "await agent('doomed')\nthrow new RangeError('It went wrong.')"), "failed")


def stubbed(it):
    it.expect(it.start("stubbed", "return await agent('sample')", stub=True), "completed")


def stopped(it, name="stopped"):
    it.cut_short(f"{name} second")
    it.start(name, f"return [await agent('{name} first'), await agent('{name} second')]")
    it.await_requests(f"{name} second")
    assert it.lab.call(name, "stop").status == "stopped"


def resumed(it):
    stopped(it, "interrupted")
    del it.replies["interrupted second"]
    it.expect(it.lab.call("interrupted", "resume", id="resumed").id, "completed")


def two_trees(it, name, gate):
    """Work is written in two trees, and one is merged. The other is merged only if the expression `gate` is true."""
    for unit in ("a", "b"):
        it.writes(f"{name} {unit}", f"{unit}.txt")
    body = f"""
        const a = perdure.worktree({{ key: 'a' }}), b = perdure.worktree({{ key: 'b' }})
        const said = [await agent('{name} a', {{ worktree: a }}), await agent('{name} b', {{ worktree: b }})]
        const merges = [await perdure.merge(a, {{ check: 'test -f a.txt' }})]
        if ({gate}) merges.push(await perdure.merge(b, {{ check: 'test -f a.txt -a -f b.txt' }}))
        return {{ said, merged: merges.map(each => each.merged) }}"""
    return it.start(name, body, args={"all": False}, branch=name, allow_exec=True)


def unmerged(it):
    it.expect(two_trees(it, "unmerged", "args.all"), "completed")


def trees(it):
    it.expect(two_trees(it, "trees", "await perdure.ask('Merge it?', { schema: { type: 'boolean' } })"), "waiting")


def paused(it):
    is_paused = threading.Event()
    it.replies["paused first"] = lambda request: is_paused.wait(120) and it.usual(request)
    it.start("paused", "return [await agent('paused first'), await agent('paused second')]")
    until(lambda: "paused first" in it.lab.model.prompts)
    it.lab.call("paused", "pause")
    is_paused.set()
    until(lambda: it.lab.status("paused").calls.succeeded == 1)
    it.expect("paused", "paused")


def waiting(it):
    body = """
        const first = await agent('waiting first')
        const n = await perdure.ask('How many?', { detail: 'Count them.', schema: { type: 'integer', minimum: 1 } })
        return [first, n, await agent(`waiting for ${n}`)]"""
    it.expect(it.start("waiting", body), "waiting")


def rolled_over(it):
    """The replies are long enough that the journal goes to the store, and Temporal holds only a claim to it."""
    config = it.lab.root / "state/config.toml"
    config.write_text(CONFIG.format("history_events = 50"))
    it.replies |= {f"rolled {n}": in_order(say(f"{n} then".ljust(4000))) for n in range(16)}
    body = """
        const said = []
        for (let n = 0; n < 16; n++) said.push((await agent(`rolled ${n}`)).trim())
        return [...said, await agent(`rolled ${await perdure.ask('Which?')}`)]"""
    it.expect(it.start("rolled-over", body), "waiting")
    config.write_text(CONFIG.format(""))
    until(lambda: it.lab.temporal(lambda client: client.count_workflows("WorkflowId = 'rolled-over'")).count > 1)


def scheduled(it):
    """Its script runs a command, which the local worker allows only on the strength of the schedule's ticket."""
    it.replies["scheduled"] = it.hold
    body = "return [(await perdure.exec('echo once >> scheduled.log; wc -l < scheduled.log')).stdout.trim(), await agent('scheduled')]"
    timing = ("--cron", "0 9 1 1 *", "--time-zone", "Europe/Paris")
    it.lab.json("schedule", "add", "yearly", "--script", script(body, name="scheduled"), "--allow-exec", *timing)
    it.lab.json("schedule", "pause", "yearly")
    it.lab.json("schedule", "trigger", "yearly")
    it.await_requests("scheduled")


def mid_turn(it):
    it.cut_short("mid-turn plain")
    it.cut_short("mid-turn isolated")
    body = """
        const first = await agent('mid-turn first')
        return [first, ...await Promise.all([agent('mid-turn plain'), agent('mid-turn isolated', { isolation: 'worktree' })])]"""
    it.start("mid-turn", body)
    it.await_requests("mid-turn plain", "mid-turn isolated")


ENDED = (completed, degraded, failed, stubbed, stopped, resumed, unmerged)
OPEN = (trees, paused, waiting, rolled_over, scheduled, mid_turn)


@contextmanager
def lab_in(root):
    """Its services are killed at the end, as by a power cut."""
    with closing(Lab(root, PATH=os.defpath, TZ="UTC")) as lab:
        os.environ.clear()
        os.environ.update(lab.env)
        yield lab
        assert lab.model.faults == []


def record_home(root):
    """Gives the home's notes."""
    with lab_in(root) as lab:
        (root / "state/config.toml").write_text(CONFIG.format(""))
        lab.workspace.commit(README="A workspace.\n")
        recording = Recording(lab)
        for scenario in (*ENDED, *OPEN):
            scenario(recording)
        time.sleep(2)  # Temporal hears of the last steps a little after the store does.
        return {"schedules": lab.json("schedule", "list"), "in_flight": recording.in_flight}


def git(folder, *arguments, index=None, given=None):
    env = os.environ | ({"GIT_INDEX_FILE": str(index)} if index else {})
    return subprocess.check_output(["git", *arguments], cwd=folder, env=env, input=given)


def without_this_machine(data):
    """Blanks the paths in stack traces, and the host in the names of Temporal's clients and sticky queues."""
    for place in sorted(PLACES, key=len, reverse=True):
        data = data.replace(os.fsencode(place) + b"/", b"/".ljust(len(os.fsencode(place)), b"x") + b"/")
    host = re.escape(HOST.encode())
    return re.sub(rb"(?<=[\w-]@)%s|%s(?=:[0-9a-f]{8}-)" % (host, host), b"x" * len(HOST.encode()), data)


def clean(root):
    # The sandbox leaves its mount points, which spell out the root's path, in the runs' temporary folders.
    for folder in (root / "home", root / "state/logs", *root.glob("state/tmp/*/*")):
        shutil.rmtree(folder)
    for file in (root / "state/services.json", root / "state/handover", *root.rglob("hooks/*.sample")):
        file.unlink()
    for index in [*root.rglob("index")]:  # An index holds each file's device, inode and owner.
        entries = git(root / "work space", "ls-files", "--stage", "-z", index=index)
        index.unlink()
        git(root / "work space", "update-index", "-z", "--index-info", index=index, given=entries)
    rewrite(root, without_this_machine)
    with closing(sqlite3.connect(root / "state/temporal.db", isolation_level=None)) as temporal:
        temporal.execute("DELETE FROM cluster_membership")  # The next server would look for this one.
        timers = temporal.execute("SELECT workflow_id FROM timer_info_maps").fetchall()
        assert all(owner.startswith("temporal-sys-") for (owner,) in timers), f"A run has a timer: {timers}"
    for name in DATABASES:
        with closing(sqlite3.connect(root / name, isolation_level=None)) as database:
            database.execute("VACUUM")
        assert not (root / f"{name}-wal").exists(), f"Something still has {name} open."


def contents(root):
    """Yields the name and the bytes of everything in the home, with git's objects inflated."""
    for path in (*plain_files(root), *(root / name for name in DATABASES)):
        yield path.relative_to(root), path.read_bytes()
    yield "a name", b"\n".join(os.fsencode(path.relative_to(root)) for path in root.rglob("*"))
    for name in DATABASES:
        with closing(sqlite3.connect(root / name)) as database:
            yield from ((f"{table}.{column}", value) for table, column, value in stored_values(database))
    for objects in root.rglob("objects"):
        with tempfile.TemporaryDirectory() as folder:  # The tree's own alternates now name the placeholder.
            git(folder, "init", "--quiet", "--bare")
            shutil.copytree(objects, f"{folder}/objects", ignore=shutil.ignore_patterns("info"), dirs_exist_ok=True)
            yield objects, git(folder, "cat-file", "--batch-all-objects", "--batch")


def check_for_traces(named, scratch):
    """A short name turns up by chance in binary data, so it is looked for only as a part of an address."""
    names = [each for name in (HOST, USER) for each in ([name] if len(name) > 5 else [f"@{name}", f"{name}@"])]
    traces = [os.fsencode(trace) for trace in (*names, scratch.name, *(f"{place}/" for place in PLACES))]
    traces += [base64.b64encode(os.fsencode(scratch.name)[skip:][:12]) for skip in range(3)]
    found = {
        str(name): data[max(at - 60, 0) : at + 60]
        for name, data in named
        for trace in traces
        if (at := data.find(trace)) >= 0
    }
    assert not found, f"The recording holds traces of this machine: {found}"


def pack(root, path):
    def anonymous(member):
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    with tarfile.open(path, "w:xz") as archive:
        for each in sorted(root.iterdir()):
            archive.add(each, each.name, filter=anonymous)


def write_json(path, value):
    """A list or an object that holds no other is kept on one line."""

    def text(value, margin):
        items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        if not any(isinstance(item, dict | list) and item for item in items):
            return json.dumps(value)
        names = [f"{json.dumps(name)}: " for name in value] if isinstance(value, dict) else [""] * len(value)
        lines = ",\n".join(
            f"{margin} {name}{text(item, margin + ' ')}" for name, item in zip(names, items, strict=True)
        )
        return f"{{\n{lines}\n{margin}}}" if isinstance(value, dict) else f"[\n{lines}\n{margin}]"

    path.write_text(text(value, "") + "\n")


def record(release, scratch):
    for name in ("first", "second", "release"):
        (scratch / name).mkdir()
    root, draft = padded_root(scratch / "first"), scratch / "release"
    write_json(draft / "notes.json", relocate(root, record_home(root), str(root), PLACEHOLDER))
    clean(root)
    check_for_traces(contents(root), scratch)
    pack(root, draft / "home.tar.xz")

    # Reading a history stores it, so the readers are given a copy.
    root, _ = unpack(draft, scratch / "second")
    with lab_in(root) as lab:
        ended = [run["run_id"] for run in printed(lab, "list", "--limit", "999")[0] if run["ended_at"]]
        readings = json.dumps({run_id: readings_of(lab, run_id) for run_id in ended})
        write_json(draft / "readings.json", json.loads(readings.replace(str(root), PLACEHOLDER)))
        lab.model.answer = lambda request: lab.model.hold(request) if request.prompt == "held" else say("ok")
        lab.json("up")
        write_json(draft / "interface.json", {name: part(lab) for name, part in PARTS.items()})
    check_for_traces(((path, path.read_bytes()) for path in draft.glob("*.json")), scratch)
    shutil.copytree(draft, release)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    if (RELEASES / sys.argv[1]).exists():
        sys.exit(f"{sys.argv[1]} has been recorded, and a release is never recorded again.")
    with tempfile.TemporaryDirectory(prefix="perdure-release-") as folder:
        record(RELEASES / sys.argv[1], Path(folder))
