"""The files that teach a model to write scripts: a skill, and the types of the globals."""

from pathlib import Path

from perdure.client.save import claude_folder, write_new

SKILL, TYPES = Path(__file__).with_name("SKILL.md"), Path(__file__).with_name("perdure.d.ts")


def guide() -> str:
    """Returns the guide to writing a script: the skill without its front matter and its section on running."""
    return SKILL.read_text(encoding="utf-8").split("---\n", 2)[2].partition("\n## Running it")[0].strip()


def install_skill(folder: Path | None, *, user: bool, force: bool) -> list[Path]:
    target = (folder or claude_folder(Path.cwd(), user=user) / "skills").absolute() / "perdure"
    return [write_new(target / file.name, file.read_text(encoding="utf-8"), force=force) for file in (SKILL, TYPES)]
