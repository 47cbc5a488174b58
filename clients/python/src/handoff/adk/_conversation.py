"""Reads an ADK session in the server's terms."""

import hashlib
import json
import mimetypes

from google.adk.sessions import Session
from google.genai import types

from handoff import v1


def session_id(session: Session) -> str:
    # JSON keeps the three parts apart, whatever characters they hold.
    key = json.dumps([session.app_name, session.user_id, session.id])
    return "adk-" + hashlib.sha256(key.encode()).hexdigest()


def text(content: types.Content | None) -> str:
    return "\n".join(part.text for part in _parts(content) if part.text and not part.thought)


def history(session: Session, current_invocation_id: str) -> v1.History:
    """The user's messages and the final answers of earlier turns, without tool traffic or rewound turns."""
    turns: dict[str, dict[v1.Role.ValueType, str]] = {}
    for event in session.events:
        if event.actions.rewind_before_invocation_id in turns:
            while turns.popitem()[0] != event.actions.rewind_before_invocation_id:
                pass
        elif event.invocation_id != current_invocation_id and event.is_final_response():
            turn = turns.setdefault(event.invocation_id, {})
            if said := text(event.content):
                turn[v1.ROLE_USER if event.author == "user" else v1.ROLE_ASSISTANT] = said
    messages = (v1.HistoryMessage(role=role, text=said) for turn in turns.values() for role, said in turn.items())
    return v1.History(messages=messages)


def attachments(content: types.Content | None) -> list[v1.Attachment]:
    blobs = [part.inline_data for part in _parts(content) if part.inline_data]
    return [
        v1.Attachment(name=_file_name(blob), media_type=blob.mime_type or "", data=blob.data or b"") for blob in blobs
    ]


def _file_name(blob: types.Blob) -> str:
    # VeADK gives a file's whole path as its display name.
    name = (blob.display_name or "").replace("\\", "/").rpartition("/")[2]
    return name or "attachment" + (mimetypes.guess_extension(blob.mime_type or "") or "")


def _parts(content: types.Content | None) -> list[types.Part]:
    return content.parts or [] if content else []
