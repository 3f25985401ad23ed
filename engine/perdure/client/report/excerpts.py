"""Cuts text, JSON values and transcripts to a size. Each cut leaves a mark that says how much is missing."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from perdure.common.text import counted, one_line, without_middle
from perdure.common.values import Json, readable_json
from perdure.views.detail import CallDetail, ToolUse

_MARKUP = 40
"""What each piece of a value counts for besides its text, so that many small pieces are bounded too."""
_OVERDRAFT = 400
"""How far an allowance may be exceeded, so that a small record keeps the fields after its long one."""
_DEEPEST = 5
_SHORTEST_STEP = 600


@dataclass
class Allowance:
    """A number of characters, which the values that pass through it use up."""

    left: int
    has_cut: bool = False

    def take(self, value: Json, depth: int = 0) -> Json:
        """Returns as much of the value as fits. What is nested too deeply to lay out becomes JSON text."""
        self.left -= _MARKUP
        match value:
            case dict() | list() if depth == _DEEPEST:
                return self.take(readable_json(value, indent=1))
            case str():
                kept = without_middle(value, max(self.left, 200))
                self.left, self.has_cut = self.left - len(kept), self.has_cut or kept != value
                return kept
            case list():
                items = [self._part(item, len(value) - at, depth) for at, item in self._while_room(value)]
                return items + [f"[{counted(len(value) - len(items), 'more item')} left out]"] * (
                    len(items) < len(value)
                )
            case dict():
                fields = {
                    self._name(name): self._part(item, len(value) - at, depth)
                    for at, (name, item) in self._while_room([*value.items()])
                }
                rest = len(value) - len(fields)
                return fields | ({"…": f"[{counted(rest, 'more field')} left out]"} if rest else {})
        return value

    def _name(self, name: str) -> str:
        self.left -= len(kept := without_middle(name, 1000))
        return kept

    def _while_room(self, items: list[Json]) -> Iterator[tuple[int, Json]]:
        for at, item in enumerate(items):
            if self.left <= -_OVERDRAFT:
                self.has_cut = True
                return
            yield at, item

    def _part(self, value: Json, remaining: int, depth: int) -> Json:
        """Holds back a share for the parts that follow, so that one long field does not push out the others."""
        held = max(self.left, 0) // 2 if remaining > 1 else 0
        self.left -= held
        part = self.take(value, depth + 1)
        self.left += held
        return part


@dataclass(frozen=True)
class Step:
    """One thing that happened in an agent's conversation."""

    role: str
    text: str | None
    """What was said, or a tool's output. It is None for a tool that has not returned."""
    tool: str = ""
    input: Json = None
    is_error: bool = False

    @property
    def subject(self) -> str:
        """The start of a tool's first argument, which is usually its command or its file."""
        first = next(iter(self.input.values()), "") if isinstance(self.input, dict) else self.input
        return one_line(first, 100) if isinstance(first, str) else ""


@dataclass
class Excerpt:
    """As much of a call's content as the page has room for."""

    detail: CallDetail
    prompt: str | None = None
    steps: list[Step] = field(default_factory=list)
    answer: Json = None
    size: int = 0
    has_cut: bool = False


def excerpt_of(detail: CallDetail, size: int) -> Excerpt:
    """Gives a quarter of `size` each to the prompt and the answer, and half to the steps between them."""
    excerpt = Excerpt(replace(detail, prompt=None, turns=[], result=None), size=10 * _MARKUP)

    def take(value: Json, most: int) -> Json:
        kept = (allowance := Allowance(most)).take(value)
        excerpt.size += most - allowance.left
        excerpt.has_cut |= allowance.has_cut
        return kept

    steps, most = list(_steps(detail)), size // 2 // _SHORTEST_STEP
    if len(steps) > most:
        gap = Step("note", f"[{counted(len(steps) - most // 2 * 2, 'step')} left out]")
        steps, excerpt.has_cut = [*steps[: most // 2], gap, *steps[-(most // 2) :]], True
    share = size // 4 // max(len(steps), 1)
    excerpt.prompt, excerpt.answer = take(detail.prompt, size // 4), take(detail.result, size // 4)
    excerpt.steps = [replace(step, text=take(step.text, share), input=take(step.input, share)) for step in steps]
    return excerpt


def _steps(detail: CallDetail) -> Iterator[Step]:
    for turn in detail.turns:
        yield from (Step("note", note) for note in turn.notes)
        if turn.thinking:
            yield Step("thinking", turn.thinking)
        if turn.text.strip() and turn.text != detail.result:
            yield Step("said", turn.text)
        yield from map(_tool_step, turn.tools)
    yield from (Step("note", note) for note in detail.notes)


def _tool_step(tool: ToolUse) -> Step:
    return Step("tool", tool.result, tool.name, tool.input, tool.is_error)
