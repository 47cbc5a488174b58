"""Reads an ADK session in the server's terms."""

import hashlib
import json

from google.adk.events import Event
from google.adk.sessions import Session
from google.genai import types

from handoff import v1


def session_id(session: Session) -> str:
    # JSON keeps the three parts apart, whatever characters they hold.
    key = json.dumps([session.app_name, session.user_id, session.id])
    return "adk-" + hashlib.sha256(key.encode()).hexdigest()


def text(content: types.Content | None) -> str:
    lines = []
    for part in _parts(content):
        if part.text and not part.thought:
            lines.append(part.text)
        elif part.file_data and part.file_data.file_uri:
            # The server fetches no address by itself, but a node's tool may.
            lines.append(f"[A file that is linked, not attached: {part.file_data.file_uri}]")
    return "\n".join(lines)


def earlier_turns(session: Session, current_invocation_id: str) -> list[list[Event]]:
    """The user's messages and the final answers of each, without tool traffic or rewound turns."""
    turns: dict[str, list[Event]] = {}
    for event in session.events:
        if event.actions.rewind_before_invocation_id in turns:
            while turns.popitem()[0] != event.actions.rewind_before_invocation_id:
                pass
        elif event.invocation_id != current_invocation_id and event.is_final_response():
            turns.setdefault(event.invocation_id, []).append(event)
    return list(turns.values())


def history(session: Session, current_invocation_id: str) -> v1.History:
    messages: list[v1.HistoryMessage] = []
    for turn in earlier_turns(session, current_invocation_id):
        last_said = {
            v1.ROLE_USER if event.author == "user" else v1.ROLE_ASSISTANT: said
            for event in turn
            if (said := text(event.content))
        }
        messages += (v1.HistoryMessage(role=role, text=said) for role, said in last_said.items())
    return v1.History(messages=messages)


def _parts(content: types.Content | None) -> list[types.Part]:
    return content.parts or [] if content else []
