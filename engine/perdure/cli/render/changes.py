"""Draws a run's changes to code in a terminal, as patches or as a diffstat."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from rich.cells import cell_len
from rich.text import Text

from perdure.cli.render.fitting import end_of, flat, harmless, padded
from perdure.common.text import counted
from perdure.model.changes import Change, FileChange, RunDiff

_LINE_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def heading_of(change: Change) -> Text:
    place = change.commit[:12] if change.commit and not change.ref else change.ref
    lines = [
        Text.assemble(
            (flat(change.label), "bold"),
            ("  merged", "green") if change.merged else ("  not merged", "yellow"),
            (harmless(f"  {place}" if place else ""), "dim"),
        ),
        *([Text(harmless(change.note), "dim")] if change.note else []),
        *([Text(harmless(change.unreadable), "red")] if change.unreadable else []),
    ]
    return Text("\n").join(lines)


def patch_lines(patch: str) -> list[Text]:
    lines, in_hunk = [], False
    for line in patch.removesuffix("\n").split("\n") if patch else ():
        in_hunk = line.startswith("@@") or (in_hunk and not line.startswith("diff --git"))
        lines.append(Text(harmless(line), _LINE_STYLES.get(line[:1], "") if in_hunk else "dim"))
    return lines


def file_lines(files: Sequence[FileChange], width: int) -> list[Text]:
    names = [f"{each.old_path} → {each.path}" if each.old_path else each.path for each in files]
    names = [end_of(name, max(width - 26, 16)) for name in names]
    room = max(map(cell_len, names), default=0)
    return [
        Text.assemble(
            f"  {padded(name, room)}  ",
            "binary" if each.binary else _counts([each]),
            (f"  {each.status}" if each.status in ("added", "deleted") else "", "dim"),
        )
        for name, each in zip(names, files, strict=True)
    ]


def total_lines(diff: RunDiff) -> list[Text]:
    """Returns a line for the merged changes and one for the others. A line that was changed twice counts twice."""
    lines = []
    for is_merged, title in ((True, f"Merged into {diff.branch}"), (False, "Not merged")):
        if changes := [each for each in diff.changes if each.merged == is_merged and each.files]:
            files = _summed(changes)
            words = f"{title}: {counted(len(changes), 'change')} to {counted(len(files), 'file')}, "
            lines.append(Text.assemble(harmless(words), _counts(files)))
    return lines


def diffstat(diff: RunDiff, width: int, most_files: int) -> list[Text]:
    """Returns the totals, and below the first of them its most changed files."""
    if not (totals := total_lines(diff)):
        return []
    files = _summed([each for each in diff.changes if each.merged and each.files] or diff.changes)
    return [totals[0], *_most_changed(files, width, most_files), *totals[1:]]


def uncommitted_lines(files: Sequence[FileChange], width: int, most_files: int) -> list[Text]:
    total = Text.assemble(f"Edited in the workspace during the run: {counted(len(files), 'file')}, ", _counts(files))
    return [total, *_most_changed(files, width, most_files), Text("To read the edits: git status, and git diff HEAD")]


def _most_changed(files: Sequence[FileChange], width: int, most_files: int) -> list[Text]:
    shown = sorted(files, key=lambda each: -each.added - each.removed)[:most_files]
    more = [Text(f"  … and {len(files) - len(shown):,} more", "dim")] if files[most_files:] else []
    return [*file_lines(sorted(shown, key=lambda each: each.path), width), *more]


def _summed(changes: Iterable[Change]) -> list[FileChange]:
    files: dict[str, FileChange] = {}
    for file in (file for change in changes for file in change.files):
        if known := files.get(file.path):
            last = file if file.status == "deleted" else known
            file = replace(last, added=known.added + file.added, removed=known.removed + file.removed)
        files[file.path] = file
    return list(files.values())


def _counts(files: Sequence[FileChange]) -> Text:
    added, removed = sum(each.added for each in files), sum(each.removed for each in files)
    return Text.assemble((f"+{added:,}", "green"), " ", (f"-{removed:,}", "red"))
