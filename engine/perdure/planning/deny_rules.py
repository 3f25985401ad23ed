"""Reads `permissions.deny` and `permissions.ask`. Nobody is there to ask, so both deny."""

import re

from perdure.model.project import DenyRule
from perdure.planning.project import Project
from perdure.planning.settings_files import SettingsFile, unusable

_RULE = re.compile(r"([^\s()]+)\s*(?:\((.*)\))?", re.S)


def deny_rules(project: Project) -> tuple[tuple[DenyRule, ...], list[str]]:
    """Returns the rules, and a warning for each that will not apply. Raises Refused."""
    rules, warnings = [], []
    for file in project.settings:
        source, base = project.shown(str(file.path)), project.shown(str(file.folder))
        for text in _listed(file):
            if found := _RULE.fullmatch(text.strip()):
                rules.append(DenyRule(found[1], None if found[2] in (None, "", "*") else found[2], source, base))
            else:
                warnings.append(f"The rule {text[:100]!r} in {source} will not apply. Write it like Bash(git push *).")
    return tuple(rules), warnings


def _listed(file: SettingsFile) -> list[str]:
    if not isinstance(permissions := file.values.get("permissions") or {}, dict):
        raise unusable(file, "permissions is not an object")
    lists = {name: permissions.get(name) or [] for name in ("deny", "ask")}
    for name, rules in lists.items():
        if not (isinstance(rules, list) and all(isinstance(rule, str) for rule in rules)):
            raise unusable(file, f"permissions.{name} is not a list of rules")
    return [rule for rules in lists.values() for rule in rules]
