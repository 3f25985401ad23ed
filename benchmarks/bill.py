"""Prices one code review under the API's caching rules: python benchmarks/bill.py [--peer CLAUDE] [--model ID]"""

import argparse
import json
import math
import random
import re
import subprocess
from dataclasses import replace

from peer import is_peers_own, peer_command, start_workflow
from scratch import scratch_lab

from support.billing import BYTES_PER_TOKEN, TARIFFS, Billing
from support.lab import PERDURE, script
from support.model import deliver, say, use_all

FILES_IN_PACKAGE, FINDINGS, FIRST_TOKEN_SECONDS = 12, 2, 1
# The number of files that a reviewer reads in each of its turns. Packages take these in rotation.
READINGS = [(1, 2, 1), (2, 1, 1, 1), (1, 3, 2), (1, 11)]
WORDS = "account amount batch buyer carrier coupon entry invoice ledger order parcel payment price refund stock total"
SCRIPT = """
const text = { type: 'string' }
const object = properties => ({ type: 'object', properties, required: Object.keys(properties) })
const FINDINGS = object({ findings: { type: 'array', items: object({ file: text, title: text, evidence: text }) } })
const VERDICT = object({ real: { type: 'boolean' }, why: text })

const review = n => agent(
  `REVIEW src/package_${n}. Read what you need of it, and report the bugs that a user could meet, such as wrong sums, ` +
  'lost errors and races. Leave style alone. For each bug, quote the lines that show it.',
  { schema: FINDINGS })
const verify = async finding => ({ ...finding, ...await agent(
  `VERIFY this finding from its evidence alone, and look for a way in which it is mistaken.\\n${JSON.stringify(finding)}`,
  { schema: VERDICT }) })

const checked = await pipeline([...Array(%d).keys()], review, found => parallel(found.findings.map(f => () => verify(f))))
return agent(`SUMMARISE these bugs, the worst first.\\n${JSON.stringify(checked.flat().filter(f => f.real))}`)
"""


def prose(chance, words):
    return " ".join(chance.choices(WORDS.split(), k=words)).capitalize() + "."


def source_file(chance):
    """Between 80 and 400 lines, of about 35 bytes each."""

    def function():
        name, first, second, third = ("_".join(chance.sample(WORDS.split(), 2)) for _ in range(4))
        return (
            f'def {name}({first}, {second}):\n    """{prose(chance, 8)}"""\n'
            f"    {third} = [each for each in {first} if each.{second}]\n    if not {third}:\n"
            f"        raise LookupError({second})\n    for each in {third}:\n        each.update({second})\n"
            f"    return {third}\n\n\n"
        )

    return "".join(function() for _ in range(chance.randint(8, 40)))


def project(packages):
    chance = random.Random(0)
    names = [f"src/package_{p}/module_{m}.py" for p in range(packages) for m in range(FILES_IN_PACKAGE)]
    instructions = "# Conventions\n\n" + "".join(f"- {prose(chance, 10)}\n" for _ in range(80))
    return {"CLAUDE.md": instructions} | {name: source_file(chance) for name in names}


def decide(request, folder):
    """The same task and turn get the same reply, whichever program asks."""
    task = json.dumps(request.body["messages"][0])
    if review := re.search(r"REVIEW (src/package_(\d+))", task):
        package, reading = review[1], READINGS[int(review[2]) % len(READINGS)]
        if request.turn < len(reading):
            numbers = range(sum(reading[: request.turn]), sum(reading[: request.turn + 1]))
            return use_all(*(("Read", {"file_path": str(folder / package / f"module_{n}.py")}) for n in numbers))
        chance = random.Random(package)
        found = [
            {"file": f"{package}/module_{n}.py", "title": prose(chance, 8), "evidence": prose(chance, 120)}
            for n in range(FINDINGS)
        ]
        return deliver({"findings": found})
    if "VERIFY" in task:
        return deliver({"real": "module_0.py" in task, "why": prose(random.Random(0), 50)})
    assert "SUMMARISE" in task, "a request that the script did not make"
    return say(prose(random.Random(0), 800))


def answer(request, path):
    reply = start_workflow(request, path) if is_peers_own(request) else decide(request, path.parent)
    said = json.dumps([block.get("input", block.get("text")) for block in reply.blocks])
    return replace(reply, tokens=math.ceil(len(said) / BYTES_PER_TOKEN))


def run(command, packages, **variables):
    """Gives the test model's Billing, and the command's output."""
    with scratch_lab(**variables) as lab:
        lab.workspace.commit(**project(packages), **{"script.js": script(SCRIPT % packages)})
        path, lab.model.is_strict = lab.workspace.path / "script.js", False
        lab.model.answer = billing = Billing(lambda each: answer(each, path), first_token_seconds=FIRST_TOKEN_SECONDS)
        done = subprocess.run(command, cwd=path.parent, stdin=subprocess.DEVNULL, capture_output=True, check=True)
        assert not lab.model.faults, lab.model.faults
    made = [request for request, _ in billing.lines if not is_peers_own(request)]
    expected = sum(len(READINGS[n % len(READINGS)]) + 1 + FINDINGS for n in range(packages)) + 1
    assert len(made) == expected, f"{len(made)} requests, not {expected}"
    assert not any('"is_error": true' in json.dumps(request.body["messages"]) for request in made), "a read failed"
    return billing, done.stdout


def show(name, bill):
    print(
        f"{name}: {bill.requests} requests; {bill.input:,} uncached, {bill.written:,} written, {bill.read:,} read, "
        f"{bill.output:,} output; ${bill.dollars:.2f}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=peer_command, help="a copy of Claude Code, to price as well")
    parser.add_argument("--model", choices=TARIFFS, default="claude-opus-5-5")
    parser.add_argument("--packages", type=int, default=36, help="each has one reviewer")
    options = parser.parse_args()
    model = ["--model", options.model]
    billing, output = run([PERDURE, "run", "script.js", "--json", *model], options.packages)
    show("perdure", billing.total)
    counted = json.loads(output)["usage"]["cost_usd"]
    assert math.isclose(counted, billing.total.dollars, abs_tol=1e-6), f"perdure counted ${counted}"
    print(f"perdure's own cost_usd agrees: ${counted:.6f}")
    if options.peer:
        billing, _ = run([*options.peer, *model], options.packages, CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1")
        show("peer", billing.total_of(lambda request: not is_peers_own(request)))
        show("peer's outer session, counted apart", billing.total_of(is_peers_own))


if __name__ == "__main__":
    main()
