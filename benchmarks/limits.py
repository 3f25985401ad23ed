"""CPU time and memory past each limit, and how they grow below it: python benchmarks/limits.py [WORD...]"""

import sys

import scratch  # noqa: F401  it puts the tests on the path

from inputs.capped import measured
from inputs.loads import PAST, PAST_SLOWLY, UNDER


def chosen(loads):
    return [name for name in loads if any(word in name for word in sys.argv[1:] or [""])]


def cost(result):
    if "crashed" in result:
        return f"exit {result['crashed']} | "
    return f"{result['seconds']:.3f} | {result['mib']:.0f}"


def show_refusals():
    loads = PAST | PAST_SLOWLY
    print("| Far past a limit | CPU s | MiB | Says |\n|---|--:|--:|---|")
    for name, result in zip(chosen(loads), measured([(name, None) for name in chosen(loads)]), strict=True):
        said, wanted = result.get("said", ""), loads[name][1]
        print(
            f"| {name} | {cost(result)} | {wanted if wanted in said else f'UNEXPECTED: {said[:200]!r}'} |", flush=True
        )


def show_growth():
    print(
        "\n| Below it | Size | CPU s | MiB | At a tenth: CPU s | MiB | Growth of CPU |\n|---|--:|--:|--:|--:|--:|--:|"
    )
    results = measured([(name, UNDER[name][1] // share) for name in chosen(UNDER) for share in (1, 10)])
    for name, large, small in zip(chosen(UNDER), results, results, strict=True):
        growth = f"{large['seconds'] / small['seconds']:.1f}" if "seconds" in large.keys() & small.keys() else ""
        refused = " (refused)" if large.get("said") else ""
        print(f"| {name}{refused} | {UNDER[name][1]:,} | {cost(large)} | {cost(small)} | {growth} |", flush=True)


if __name__ == "__main__":
    show_refusals()
    show_growth()
