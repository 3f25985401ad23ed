"""Finds what a command runs in its turn, as `timeout 5 make` runs `make`."""

import re
from dataclasses import dataclass, replace
from itertools import takewhile

from perdure.tools.commands.parse import ASSIGNMENT, Command, Word

_SHELLS = ("bash", "sh", "dash", "zsh", "ksh")
_SAFE_VARIABLES = re.compile(r"CI|COLUMNS|FORCE_COLOR|LANG|LC_[A-Z]+|NO_COLOR|NODE_ENV|RUST_(BACKTRACE|LOG)|TERM|TZ")
_FROM_INPUT = Word("...", "...", is_computed=True)


@dataclass(frozen=True)
class _Wrapper:
    valued: str = ""
    """Its options whose value is the next word."""
    operands: int = 0
    """How many words come between its options and the command."""
    harmless: str | None = None
    """A pattern for the options with which it does nothing but run the command."""


_WRAPPERS = {
    **dict.fromkeys(("!", "{", "if", "then", "elif", "else", "while", "until", "do", "coproc"), _Wrapper()),
    **dict.fromkeys(("builtin", "busybox", "setsid"), _Wrapper()),
    **dict.fromkeys(("command", "nohup"), _Wrapper(harmless="")),
    **dict.fromkeys(("sudo", "doas"), _Wrapper("-C -D -g -h -p -R -r -T -t -U -u --chdir --group --user")),
    "env": _Wrapper("-C -u --chdir --unset", harmless=""),
    "exec": _Wrapper("-a", harmless=""),
    "flock": _Wrapper("-E -w --timeout", operands=1),
    "git": _Wrapper("-C -c --git-dir --namespace --work-tree", harmless="-C|-P|--no-pager"),
    "ionice": _Wrapper("-c -n --class --classdata"),
    "nice": _Wrapper("-n --adjustment", harmless=r"-n?\d*"),
    "stdbuf": _Wrapper("-e -i -o", harmless=r"-[eio]\w*"),
    "time": _Wrapper("-f -o --format --output", harmless="-p"),
    "timeout": _Wrapper("-k -s --kill-after --signal", operands=1, harmless=r"-[ks]\w*|--foreground"),
    "watch": _Wrapper("-n --interval"),
    "xargs": _Wrapper("-a -d -E -I -L -n -P -s --arg-file --delimiter --max-args --max-procs", harmless=r"-[0rnLP]\d*"),
}


@dataclass(frozen=True)
class Wrapped:
    runs: tuple[Command | str, ...] = ()
    """The commands, and the pieces of bash, that a command runs."""
    is_all: bool = False
    """Whether running those is all that it does."""


def wrapped_by(command: Command) -> Wrapped:
    first, rest = command.words[0], command.words[1:]
    if assignments := [*takewhile(bool, (ASSIGNMENT.match(word.text) for word in command.words))]:
        inner = replace(command, words=command.words[len(assignments) :])
        is_safe = all(each and _SAFE_VARIABLES.fullmatch(each[1]) for each in assignments)
        return Wrapped((inner,), is_safe and all(ASSIGNMENT.match(w.source) for w in command.words[: len(assignments)]))
    if name := first.text.rpartition("/")[2] if "/" in first.text else "":  # any program may have that name
        return Wrapped((replace(command, words=(Word(name, name), *rest)),))
    if first.text in _SHELLS:
        return _by_shell(command)
    if first.text in ("eval", "trap"):
        return Wrapped((" ".join(command.texts[1 : 2 if first.text == "trap" else None]),))
    if first.text == "find":
        return _by_find(rest)
    if first.text == "command" and command.texts[1:2] in (["-v"], ["-V"]):
        return Wrapped()
    return _by_wrapper(command, _WRAPPERS[first.text]) if first.text in _WRAPPERS else Wrapped()


def _by_wrapper(command: Command, wrapper: _Wrapper) -> Wrapped:
    words, name, options, at = command.words, command.words[0].text, [], 1
    while at < len(words) and (option := words[at].text).startswith("-"):
        options.append(option)
        last = option if option.startswith("--") else f"-{option[-1]}"
        at += 2 if last in wrapper.valued.split() and (last == option or option[1:].isalpha()) else 1
    own, rest = words[: at + wrapper.operands], words[at + wrapper.operands :]
    if not rest or (name == "git" and not options):
        return Wrapped()
    is_all = wrapper.harmless is not None and all(re.fullmatch(wrapper.harmless, option) for option in options)
    is_all = is_all and not any(word.is_computed for word in own)
    forms = {"git": [(words[0], *rest)], "xargs": [rest, (*rest, _FROM_INPUT)]}.get(name, [rest])
    return Wrapped(tuple(replace(command, words=form) for form in forms), is_all)


def _by_shell(command: Command) -> Wrapped:
    texts = command.texts
    flag = next((at for at, text in enumerate(texts) if re.fullmatch(r"-[a-z]*c[a-z]*", text[:20])), None)
    if flag is None:
        return Wrapped((command.input,))
    is_all = texts[:2] == ["bash", "-c"] and len(texts) == 3 and not command.words[2].is_computed
    return Wrapped(tuple(text for text in texts[flag + 1 :] if not text.startswith("-"))[:1], is_all)


def _by_find(words: tuple[Word, ...]) -> Wrapped:
    rest, runs = iter(words), []
    for word in rest:
        if word.text in ("-exec", "-execdir", "-ok", "-okdir"):
            runs.append(Command(tuple(takewhile(lambda each: each.text not in (";", "+"), rest))))
    return Wrapped(tuple(runs))
