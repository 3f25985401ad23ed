"""Runs ripgrep in the sandbox, so that Glob and Grep see only what the agent may see."""

import asyncio
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from perdure.common.values import JsonObject
from perdure.tools.globs import Globs, absolute
from perdure.tools.tool import KEPT_OUTPUT, ToolContext, ToolError
from perdure.workspace.sandbox.bounds import Bounds

_TIMEOUT_SECONDS = 60
_LINKS_NAMED = 5
_NOT_FOLLOWED = "not followed: "
_GAP = re.compile(r"\n\[[\d,]+ bytes left out\]\n")
_FOLDER = re.compile(r"/\0([^\0]*)\0([^\0]*)\0")
_NAME = re.compile(r"(?:^|(?<=\0))(/[^\0]*)\0()")
_LINE = re.compile(r"^(/[^\0]*?)(?:\0|: (?=binary file matches|WARNING: stopped))(.*)\n", re.MULTILINE)

# ripgrep's --follow would go wherever a link leads, so this script chooses the links and passes them by name.
# ripgrep lists no link that it does not follow, but its debug log names whatever is not ignored and fails --type.
_SCRIPT = r"""
rg=("$0" --no-config --hidden --no-messages) path=$1 type=$2 roots=("${@:4:$3}")
shift $((3 + $3))
[ -e "$path" ] || { echo "$path does not exist." >&2; exit 2; }
[ -r "$path" ] || { echo "$path cannot be read." >&2; exit 2; }
workspace=$(pwd -P) top=$(cd -P "$path" 2>/dev/null && pwd) files=() nl=$'\n' seen=$'\n' room=50

search() {
  local errors
  { errors=$("${rg[@]}" "$@" 2>&1 >&3); } 3>&1
  # A file that cannot be read also gives status 2, but --no-messages keeps that silent.
  if [ $? -gt 1 ] && [[ $errors && $errors != *"No files were searched"* ]]; then echo "$errors" >&2; exit 2; fi
}
links_not_of_type() {
  "${rg[@]}" --files --debug '--glob=!.git' --type-add=nothing:/ "--type=$1" -- "$2" 2>&1 >/dev/null |
    "${rg[@]}" --text --only-matching '--replace=$1' '(?-u): ignoring (/.*): Ignore\(IgnoreMatch\(Types' |
    tr '\n' '\0' | xargs -0 sh -c '[ $# = 0 ] || find "$@" -prune -type l' sh 2>/dev/null | sort
}
may_follow() {
  [[ $1/ == "$workspace"/* || $1/ == "${top:-$workspace}"/* ]] && [[ $1/ != */.git/* ]] &&
    ! git -C "$1/.." check-ignore -q -- "$1" 2>/dev/null
}

search "$@" -- /dev/null >/dev/null  # reports a bad pattern even if there is nothing to search
for ((at = 0; at < ${#roots[@]}; at++)); do
  root=${roots[at]}
  [ -f "$root" ] && files+=("$root")
  real=$(cd -P "$root" 2>/dev/null && pwd) || continue
  # Older versions of ripgrep misapply ignore files to a path through a link, so the names are mapped back later.
  printf '/\0%s\0%s\0' "${root%/}" "${real%/}"
  search "$@" -- "$real"
  links=$(links_not_of_type nothing "$real") unwanted=
  [[ $links && $type ]] && unwanted=$nl$(links_not_of_type "$type" "$real")$nl
  while IFS= read -r link; do
    [[ -f $link && $unwanted != *"$nl$link$nl"* ]] && files+=("${root%/}${link#"${real%/}"}")
  done < <(printf '%s\n' "$links")
  [[ $seen == *"$nl$real$nl"* ]] && continue  # links that lead to each other end here
  seen+=$real$nl
  while IFS= read -r link; do
    [ -d "$link" ] && target=$(cd -P "$link" 2>/dev/null && pwd) || continue
    name=${root%/}${link#"${real%/}"}
    if ((room == 0)) || ! may_follow "$target"; then echo "not followed: $name" >&2
    elif [[ $link != "$target"/* ]]; then roots+=("$name") room=$((room - 1))
    fi
  done < <(printf '%s\n' "$links")
done
printf '/\0\0\0'
for ((at = 0; at < ${#files[@]}; at += 200)); do search "$@" -- "${files[@]:at:200}"; done
"""


@dataclass(frozen=True)
class Found:
    """The result of a search."""

    files: dict[str, list[str]]
    """What ripgrep printed about each file, in order of the files' names. Read accepts each name as it is."""
    notes: list[str]
    """What the search left out."""


def refuse_unknown(given: JsonObject, known: Mapping[str, JsonObject]) -> None:
    if unknown := [name for name in given if name not in known]:
        raise ToolError(f"Unknown argument: {', '.join(unknown)}. The arguments are: {', '.join(known)}.")


async def ripgrep(context: ToolContext, options: Sequence[str], *, path: str, glob: str, file_type: str = "") -> Found:
    """Searches the files in `path` that match `glob` and `file_type`, with one sandboxed command."""
    bounds = context.shell.bounds
    if bounds.rule_for(bounds.resolve(path)).access == "hidden":
        raise ToolError(f"{path} is hidden from agents.")
    if reason := bounds.denial(path, writing=False):
        raise ToolError(f"{path} {reason}.")
    top = absolute(bounds, bounds.cwd, path)
    globs = await asyncio.to_thread(Globs, glob, bounds, top)
    # To ripgrep, a file that matches --glob need not match --type.
    filters = [f"--type={file_type}"] if file_type else [f"--glob=**/{name}" for name in globs.names]
    arguments = [top, file_type, len(globs.roots), *globs.roots, "--null", *options, *filters, "--glob=!.git"]
    finished = await context.shell.run(
        ["bash", "-c", _SCRIPT, str(context.ripgrep), *map(str, arguments)], timeout=_TIMEOUT_SECONDS, keep=KEPT_OUTPUT
    )
    if finished.timed_out:
        raise ToolError(f"The search took more than {_TIMEOUT_SECONDS} s. Give a narrower path.")
    if finished.exit_code:
        raise ToolError(await context.shortened(finished.stderr.strip()))

    output, *after_gap = _GAP.split(finished.stdout, maxsplit=1)
    notes = ["[The search found too much, so some results are missing. Narrow it.]"] if after_gap else []
    said = finished.stderr.split("\n")
    skipped = {line.removeprefix(_NOT_FOLLOWED) for line in said if line.startswith(_NOT_FOLLOWED)}
    if links := [_shown(link, bounds.cwd) for link in sorted(skipped) if Path(link) not in globs.roots]:
        named = ", ".join(links[:_LINKS_NAMED]) + (" and more" if links[_LINKS_NAMED:] else "")
        notes.append(f"[These links to folders were not followed: {named}. To search one, give it as path.]")
    record = _NAME if {"--files", "--files-with-matches"}.intersection(options) else _LINE
    return Found(await asyncio.to_thread(_by_file, _records(output, record), globs, bounds), notes)


def _records(output: str, record: re.Pattern[str]) -> Iterator[tuple[str, str]]:
    """Yields each file's name, as the search reached it, with a line that ripgrep printed about the file."""
    parts = _FOLDER.split(output)
    for root, real, printed in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        for name, line in record.findall(printed):
            yield root + name.removeprefix(real), line


def _by_file(records: Iterable[tuple[str, str]], globs: Globs, bounds: Bounds) -> dict[str, list[str]]:
    lines: dict[str, dict[str, None]] = {}  # folders may overlap, so a line may come twice
    for name, line in records:
        lines.setdefault(name, {})[line] = None
    names = sorted(bounds.readable(globs.select(lines)), key=lambda name: name.split("/"))
    return {_shown(name, bounds.cwd): list(lines[name]) for name in names}


def _shown(name: str, cwd: Path) -> str:
    name = name.removeprefix(os.path.join(cwd, ""))
    return f"./{name}" if name.startswith("~") else name  # Read would expand the tilde
