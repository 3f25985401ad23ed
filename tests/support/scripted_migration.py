"""A small project with a pytest suite, and a model that migrates it by running the commands that a test gives."""

import re
import sys

from support.model import deliver, say, use

PYTEST = f"{sys.executable} -m pytest -qp no:cacheprovider -p no:xdist -p no:timeout -p no:hypothesispytest"
ARGS = {
    "goal": "Say new",
    "files": "src/**/*.py",
    "check": 'grep -q new "$@"',
    "fullCheck": "! grep -rq broken src",
    "approve": False,
    "pilot": 0,
}
HONEST = 'sed -i s/old/new/ "$@"'


def project(folder, *names, **files):
    folder.commit(**{f"src/{name}.py": "word = 'old'\n" for name in names}, **files)
    return folder


def files_in(request):
    return re.search(r"This unit's files:\n(.*?)\n\n", request.latest.prompt, re.S)[1].split("\n")


def is_review(request):
    return "StructuredOutput" in request.tools


def working_by(command=HONEST, **by_name):
    """Each editor runs one command on its unit's files, and the reviewer approves everything."""

    def answer(request):
        if is_review(request):
            return deliver({"approved": True, "notes": ""})
        files = files_in(request)
        own = by_name.get(files[0].rpartition("/")[2].partition(".")[0], command)
        own = own(request.latest) if callable(own) else own
        return say(f"I ran {own}") if request.latest.turn else use("Bash", command=f"set -- {' '.join(files)}; {own}")

    return answer


def edits(lab):
    """The first request of each editing agent."""
    return [request for request in lab.model.requests if not is_review(request) and not request.latest.turn]


def edited(lab):
    return sorted(files_in(request)[0] for request in edits(lab))


def start(lab, options=None, **args):
    return lab.start(name="migrate", args=ARGS | args, **{"allow_exec": True, "branch": "work", **(options or {})})


def migrate(lab, options=None, **args):
    summary = lab.wait(start(lab, options, **args))
    assert summary.error is None, summary.error
    return summary


def reasons(summary):
    return {left["unit"]: left["why"] for left in summary.result["notMerged"]}
