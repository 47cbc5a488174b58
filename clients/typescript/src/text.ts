import type { RunHandoffResponse } from "./gen/handoff/v1/delegation_pb.js";

/** Picks the answer's text out of a run's events, for a display that cannot take any back. */
export async function* answerText(events: AsyncIterable<RunHandoffResponse>): AsyncGenerator<string, void> {
  let answering = "";
  let draft = "";
  let replaced = false;
  const extend = (text: string) => {
    const separator = replaced && draft ? "\n\n" : "";
    draft = replaced ? text : draft + text;
    replaced = false;
    return separator + text;
  };
  for await (const { event, executionId } of events) {
    if (event.case === "nodeStarted" && event.value.answer) {
      answering = executionId;
      replaced = true;
    } else if (event.case === "runFinished" && !draft.trimEnd().endsWith(event.value.output.trim())) {
      replaced = true;
      yield extend(event.value.output);
    } else if (executionId === answering) {
      if (event.case === "textDelta" && event.value.text) yield extend(event.value.text);
      if (event.case === "nodeRetrying" || event.case === "toolCall") replaced = true;
    }
  }
}
