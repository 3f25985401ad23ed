"""Units of work for tests on real repositories, and the programs that those repositories need."""

import asyncio
import os
import shutil
import subprocess

import pytest

from support.model import echo, turns, use

HELPERS = """
    const sh = async (worktree, command) => {
      const ran = await perdure.exec(command, { worktree })
      if (ran.exitCode) throw new Error(`${command}: ${ran.stdout}${ran.stderr}`)
      return ran.stdout.trim()
    }
    const merge = (worktree, check) => perdure.merge(worktree, { check }).catch(error => ({ error: error.message }))
    const unit = async (key, command, check) => {
      const worktree = perdure.worktree({ key })
      return { said: await sh(worktree, command), ...await merge(worktree, check) }
    }
"""


def run(lab, body, **options):
    """Its merges go to the branch `out`."""
    summary = lab.run(HELPERS + body, **{"allow_exec": True, "branch": "out", **options})
    assert summary.error is None, summary.error
    return summary


def resume(lab, earlier, body):
    summary = lab.resume(earlier, HELPERS + body)
    assert summary.error is None, summary.error
    return summary


def isolated(lab, command, **options):
    """The summary of a run whose one isolated agent runs a command, and returns what it printed."""
    lab.model.answer = turns(use("Bash", command=command), echo)
    return run(lab, "return await agent('work', { isolation: 'worktree' })", **options)


def sh(folder, command):
    done = subprocess.run(["bash", "-ec", command], cwd=folder.path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def warnings(lab, summary):
    return "\n".join(event["message"] for event in lab.events(summary.run_id) if event.get("level") == "warning")


def put_on_path(program):
    os.environ["PATH"] = f"{asyncio.run(program.ensure()).parent}{os.pathsep}{os.environ['PATH']}"


_IS_CI = bool(os.environ.get("CI"))


def require(name):
    if not shutil.which(name):
        (pytest.fail if _IS_CI else pytest.skip)(f"{name} is not installed")
