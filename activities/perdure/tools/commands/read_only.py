"""The commands that an agent may run even if its file lists others, because they change nothing."""

import re

from perdure.tools.commands.parse import Command

_WITH_ANY_ARGUMENTS = (
    *("basename", "cat", "cd", "cmp", "comm", "cut", "diff", "dirname", "du", "echo", "false", "grep", "head"),
    *("jq", "ls", "nl", "pwd", "realpath", "sleep", "stat", "tail", "tr", "true", "wc", "which"),
)
# A pattern for the start of each argument with which the program could write, or run another.
_UNLESS = {
    "find": r"-(delete|exec|ok|fls|fprint)",
    "git": r"--(ou|ext)",
    "printf": r"-v",
    "rg": r"--(pre|hostname-bin)",
    "sort": r"-[^-]*o|--(o|co)",
    "uniq": r"[^-]|--?$",
}
_GIT = (
    "blame",
    "cat-file",
    "diff",
    "log",
    "ls-files",
    "ls-tree",
    "merge-base",
    "rev-list",
    "rev-parse",
    "show",
    "status",
)
_FORMS = re.compile(r"sed -n \d+(,(\d+|\$))?p( \w[\w./-]*)*|command -[vV] [\w.-]+|git branch( --show-current| -[arv])*")


def is_read_only(command: Command) -> bool:
    name, *arguments = command.texts
    if name in _WITH_ANY_ARGUMENTS:
        return True
    if any(word.is_computed for word in command.words):  # it could turn into any option
        return False
    if _FORMS.fullmatch(" ".join(text.replace(" ", "\0") for text in command.texts)):
        return True
    if name == "git" and not (arguments and arguments[0] in _GIT):
        return False
    return name in _UNLESS and not any(re.match(_UNLESS[name], argument) for argument in arguments)


def is_find_with_effects(command: Command) -> bool:
    return command.texts[0] == "find" and not is_read_only(command)
