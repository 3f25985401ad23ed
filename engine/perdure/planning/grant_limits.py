"""The worker limits: the most that a worker grants to a run."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self, assert_never

from perdure.common.errors import Refused, refusing_as
from perdure.common.values import AnyPath, Json
from perdure.model.activity_names import is_granted, split_grant
from perdure.model.grants import GRANTS, PERMISSIONS, Grants, grants_of_kind
from perdure.model.hosts import endpoints_of
from perdure.model.options import Options
from perdure.planning.addresses import check_activity, check_host, is_under, repo_folder
from perdure.planning.requests import flag


@dataclass(frozen=True)
class GrantLimits(Grants):
    """The most of each grant that a run may ask for, and where it may work."""

    workspaces: tuple[str, ...] | None = None
    """The folders that the worker serves, including everything below them."""
    repos: tuple[str, ...] | None = None
    """The repository URLs that it serves, and all below them. If this and `workspaces` are None, it serves any."""
    notify: tuple[str, ...] | None = None
    """The URLs to which it sends webhooks, and all below them. None allows any URL."""
    max_cost: float | None = None

    @classmethod
    def of(cls, given: Mapping[str, Json]) -> Self:
        """Builds the limits from flags or keyword arguments. None stands for the default."""
        lists = (*grants_of_kind("folders", "files", "names"), "workspaces", "repos", "notify")
        stated = {name: value for name, value in given.items() if value is not None}
        stated |= {name: _listed(stated[name]) for name in lists if name in stated}
        limits = cls(**stated)
        if limits.permissions not in PERMISSIONS:
            raise Refused(f"permissions is {limits.permissions!r}. Give one of {', '.join(PERMISSIONS)}.")
        for host in limits.allow_host:
            check_host(flag("allow_host"), host)
        for grant in limits.allow_activity:
            check_activity(flag("allow_activity"), grant)
        return limits

    @refusing_as("not_granted")
    def check_grants(self, options: Options) -> None:
        asked = [*grants_beyond(options, self)]
        if self.max_cost is not None and (options.max_cost or 0) > self.max_cost:
            asked.append(f"--max-cost {options.max_cost:g}")
        if asked:
            wanted = " ".join(asked)
            raise Refused(f"This worker does not grant {wanted}. Start one that does: perdure worker {wanted}")
        if options.notify and self.notify is not None and not any(is_under(options.notify, url) for url in self.notify):
            raise Refused("This worker does not post to that URL. Give it to perdure worker --notify.")

    @refusing_as("not_granted")
    def check_places(self, options: Options, file: str | None, copies: Path) -> None:
        """Raises Refused if the worker does not serve the run's workspace, repository, script file or plugins.

        `copies` is the folder of scripts that runs are resumed from, which is always allowed.
        """
        if self.workspaces is None and self.repos is None:
            return
        folders = self.workspaces or ()
        if options.repo is None and not is_within(options.workspace, folders):
            raise Refused(
                f"This worker does not serve {options.workspace}. "
                "Type perdure up there, or give it to perdure worker --workspace."
            )
        if options.repo is not None and not self._serves(options.repo):
            raise Refused(
                f"This worker does not serve {options.repo}. "
                "Use it once with perdure run, or give it to perdure worker --repo."
            )
        # A syntax error quotes its line, which would let any Temporal client read the worker's files.
        for plugin in (each for each in options.plugin_dir if not _lies_in(each, options, folders)):
            raise Refused(
                f"The plugin {plugin} is outside the folders that this worker serves. "
                "Move it, or give it to perdure worker --workspace."
            )
        if file and not _lies_in(file, options, (*folders, str(copies))):
            raise Refused(
                f"{file} is outside the folders that this worker serves. Move it, or send its text as script."
            )

    def _serves(self, repo: str) -> bool:
        if (folder := repo_folder(repo)) is None:
            return any(is_under(repo, prefix) for prefix in self.repos or ())
        folders = [*(self.workspaces or ()), *filter(None, map(repo_folder, self.repos or ()))]
        return is_within(os.path.realpath(folder), folders)


def _lies_in(path: str, options: Options, folders: Sequence[str]) -> bool:
    """Whether a path that a run gives is in its clone or in one of the folders."""
    if ".." in Path(path).parts and (options.repo or options.config_ref):
        return False
    if options.repo and not os.path.isabs(path):
        return True
    return is_within(os.path.realpath(Path(options.workspace, path)), folders)


def grants_beyond(asked: Grants, allowed: Grants) -> Iterator[str]:
    """Yields, as a flag, each thing that `asked` grants and `allowed` does not."""
    for name, info in GRANTS.items():
        wanted, most = getattr(asked, name), getattr(allowed, name)
        match info.kind:
            case "level":
                excess = [wanted] if PERMISSIONS.index(wanted) > PERMISSIONS.index(most) else []
            case "switch":
                excess = [""] if wanted and not most else []
            case "folders":
                excess = [folder for folder in wanted if not is_within(folder, most)]
            case "files":
                excess = [file for file in wanted if file not in map(os.path.realpath, most)]
            case "names" if name == "allow_host":
                excess = [each for each in wanted if not endpoints_of([each]) <= endpoints_of(most)]
            case "names" if name == "allow_activity":
                excess = [each for each in wanted if not is_granted(*split_grant(each), most)]
            case "names":
                excess = [each for each in wanted if each not in most]
            case _:
                assert_never(info.kind)
        yield from (f"{flag(name)} {value}".rstrip() for value in excess)


def _listed(given: Iterable[AnyPath] | AnyPath) -> tuple[str, ...]:
    """Returns the items as strings. A single path is one item, since its first letter alone would allow all of /."""
    return tuple(os.fspath(each) for each in ([given] if isinstance(given, str | os.PathLike) else given))


def is_within(path: str, folders: Sequence[str | Path]) -> bool:
    return any(Path(path).is_relative_to(Path(folder).resolve()) for folder in folders)
