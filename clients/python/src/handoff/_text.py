"""Picks the answer's text out of a run's events."""

from handoff import v1


class AnswerText:
    """Gives text for a display that cannot take any back.

    A draft that is replaced (by a retry, a reply after a tool call, or a later node) is followed by a blank line.
    The text always ends with the run's output.
    """

    def __init__(self) -> None:
        self._execution_id = ""
        self._draft: list[str] = []
        self._replaced = False

    def piece(self, event: v1.RunHandoffResponse) -> str:
        if event.node_started.answer:
            self._execution_id, self._replaced = event.execution_id, True
        elif event.HasField("run_finished"):
            return self._rest(event.run_finished.output)
        elif event.execution_id == self._execution_id:
            if event.text_delta.text:
                return self._extend(event.text_delta.text)
            if event.HasField("node_retrying") or event.HasField("tool_call"):
                self._replaced = True
        return ""

    def _extend(self, text: str) -> str:
        separator = "\n\n" if self._replaced and self._draft else ""
        if self._replaced:
            self._draft, self._replaced = [], False
        self._draft.append(text)
        return separator + text

    def _rest(self, output: str) -> str:
        if "".join(self._draft).rstrip().endswith(output.strip()):
            return ""
        self._replaced = True
        return self._extend(output)
