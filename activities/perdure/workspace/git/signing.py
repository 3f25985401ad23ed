"""The check that `--sign` can work, with the user's own git configuration."""

import os
import re
import shlex

from perdure.common.errors import Refused
from perdure.workspace.git.repository import GitError, Repository

_PROGRAMS = re.compile(r"gpg\.(.+\.)?(program|defaultkeycommand)")


def check_signing(repository: Repository, base: str) -> None:
    """Signs a trial commit. Raises Refused if that fails, or would run a program that agents can change."""
    for key, value in {key: value for _, key, value in repository.configuration if _PROGRAMS.fullmatch(key)}.items():
        words = [value] if key.endswith("program") else shlex.split(value)
        paths = [repository.root / os.path.expanduser(word) for word in words]
        if any(os.path.lexists(path) and repository.is_writable_by_agents(path) for path in paths):
            raise Refused(
                f"--sign would run {value} outside the sandbox, and agents can change it. "
                f"Set {key} to a program outside the repository and any --writable folder."
            )
    try:
        repository.commit(f"{base}^{{tree}}", [base], "A trial of signing\n")
    except GitError as error:
        raise Refused(
            f"--sign cannot sign a commit: {error}\n"
            "Make git commit -S work for the worker's user without a prompt, or leave out --sign."
        ) from None
