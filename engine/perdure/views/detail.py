"""The full details of one call, read from its transcript."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from perdure.common.values import Json, JsonObject, from_plain, readable_json
from perdure.model.calls import Usage, command_in_words
from perdure.model.entries import (
    ActivityOrdered,
    CommandStarted,
    Compaction,
    Entry,
    HookReply,
    HooksFinished,
    ModelOutput,
    ModelReply,
    ModelSwitched,
    Note,
    Opening,
    Probed,
    RequestFailed,
    Restarted,
    Resumed,
    StubAnswered,
    ToolResult,
    ToolReturned,
)
from perdure.views.roster import CallInfo


@dataclass
class ToolUse:
    name: str
    input: Json
    result: str | None = None
    """The tool's output, or None if it has not returned."""
    is_error: bool = False


@dataclass
class Turn:
    text: str
    tools: list[ToolUse]
    stop_reason: str
    usage: Usage
    notes: list[str] = field(default_factory=list)
    """What happened before the turn, such as retries, reminders, a compaction or a restart."""
    thinking: str = ""
    """The model's notes between tool calls, and the summary of its reasoning."""
    request_id: str | None = None


@dataclass(frozen=True)
class EarlierCall:
    run_id: str
    call: int


@dataclass
class CallDetail:
    """One call in full: its prompt, its turns and its result."""

    info: CallInfo
    prompt: str | None = None
    """The agent's prompt, the command or the question. It is None until a worker has started the call."""
    turns: list[Turn] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What has happened since the last turn."""
    result: Json = None
    reused_from: str | None = None
    """The id of the earlier run whose result was reused, if it is known."""
    follows: EarlierCall | None = None
    """For an agent in a thread, the call whose conversation it continues."""

    def read(self, entries: Sequence[Entry | JsonObject]) -> None:
        """Fills in the prompt and the turns from the call's transcript."""
        tools: dict[str, ToolUse] = {}
        for entry in (from_plain(each, Entry) if isinstance(each, dict) else each for each in entries):
            match entry:
                case Opening() | StubAnswered():
                    self.prompt = entry.prompt
                case CommandStarted(argv):
                    self.prompt = command_in_words(argv)
                case ActivityOrdered(_, task):
                    self.prompt = str(task)
                case ModelReply():
                    uses = (block for block in entry.content if block["type"].endswith("tool_use"))
                    made = {block["id"]: ToolUse(block["name"], block["input"]) for block in uses}
                    tools |= made
                    for block in entry.content:
                        if served := tools.get(block.get("tool_use_id", "")):
                            served.result = result_in_words(block["content"])
                    turn = Turn(_text(entry), [*made.values()], entry.stop_reason, entry.usage, self.notes)
                    turn.thinking, turn.request_id = _thinking(entry), entry.request_id
                    self.turns.append(turn)
                    self.notes = []
                case ToolResult():
                    tools[entry.id].result, tools[entry.id].is_error = result_in_words(entry.content), entry.is_error
                case ToolReturned():
                    tools[entry.id].result = result_in_words(entry.content)
                case HooksFinished():
                    self.notes += [note for reply in entry.replies for note in _hook_notes(reply)]
                case _ if note := _note(entry):
                    self.notes.append(note)


def result_in_words(content: Json) -> str:
    """Returns as text the result of one of perdure's tools, or of the provider's web search or fetch."""
    match content:
        case list():
            return "\n".join(map(result_in_words, content))
        case {"type": "image"}:
            return "[an image]"
        case {"type": "web_search_result"}:
            return f"{content.get('title')}: {content.get('url')}"
        case {"type": "web_fetch_result", "content": {"source": {"type": "text", "data": text}}}:
            return f"{content.get('url')}\n{text}"
        case {"text": text} | {"error_code": text} | {"url": text}:
            return str(text)
    return str(content)


def _text(reply: ModelOutput) -> str:
    return "".join(block["text"] for block in reply.content if block["type"] == "text")


def _thinking(reply: ModelOutput) -> str:
    return "\n\n".join(filter(None, (str(block.get("thinking") or "").strip() for block in reply.content)))


def _hook_notes(reply: HookReply) -> Iterator[str]:
    deeds = {
        "objected": reply.objection,
        "changed the input to": None if reply.input is None else readable_json(reply.input),
        "replaced the output with": reply.output,
        "stopped the agent": reply.stop,
        "said": reply.message,
        "failed": reply.fault,
    }
    return (f"The {reply.hook} {deed}: {text}" for deed, text in deeds.items() if text is not None)


def _note(entry: Entry) -> str | None:
    match entry:
        case RequestFailed():
            return f"A request failed: {entry.message}" + (f" (request {entry.request_id})" if entry.request_id else "")
        case Probed(model, error):
            return f"A probe of {model} failed: {error}" if error else f"A probe of {model} was answered."
        case ModelSwitched(model, cause):
            return f"{model} took over after the {cause}."
        case Note(text):
            return f"It was told: {text}"
        case Compaction():
            return f"Its conversation was summarised: {_text(entry)}"
        case Resumed():
            return "A resumed run took it up."
        case Restarted():
            return "A person had it start afresh."
    return None
