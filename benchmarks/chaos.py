"""Kills a run's worker and server many times, and reports how it recovered: python benchmarks/chaos.py [KILLS]"""

import statistics
import sys
from collections import Counter, defaultdict

from scratch import scratch_lab

from support.chaos import run_chaos

WHOLE_FILE = "draft-0\ndraft-1\ncheck-0\ncheck-1\n"


def main(kills):
    with scratch_lab() as lab:
        report = run_chaos(lab, rounds=kills, seed=2)
    wrong = sum(text != WHOLE_FILE for text in report.files.values())
    wrong += sum(said != ",".join(WHOLE_FILE.split()) for said in report.result)
    print(f"{len(report.kills)} kills, during: {dict(Counter(moment for _, moment, _ in report.kills))}")
    print(f"{len(report.result)} items, {wrong} wrong; {report.unknown_outcomes} commands with an unknown outcome")
    print(f"{report.requests} requests, {report.repeated} repeated, {report.bought_twice} of them already recorded")
    silences = defaultdict(list)
    for victims, _, seconds in report.kills:
        silences[" and ".join(victims)].append(seconds)
    for victims, times in silences.items():
        print(f"{victims}: {len(times)} kills, median {statistics.median(times):.1f} s, longest {max(times):.1f} s")
    return bool(wrong or report.bought_twice)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 200))
