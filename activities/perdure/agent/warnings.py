"""What the user should know about an agent's work, beyond its result."""

from collections.abc import Iterator, Sequence

from perdure.agent.conversation import text_of
from perdure.model.entries import Entry, HooksFinished, ModelReply, ModelSwitched, Note


def warnings_in(entries: Sequence[Entry]) -> Iterator[str]:
    for entry in entries:
        if isinstance(entry, ModelSwitched):
            yield f"The fallback model {entry.model} took over an agent after its model's {entry.cause}."
    yield from dict.fromkeys(text for entry in entries if isinstance(entry, HooksFinished) for text in entry.warnings)
    match [entry for entry in entries if isinstance(entry, Note | ModelReply)][-2:]:
        case [Note(is_reminder=True), ModelReply(stop_reason="end_turn") as reply] if not text_of(reply).strip():
            yield "An agent gave an empty answer, even after a reminder."
