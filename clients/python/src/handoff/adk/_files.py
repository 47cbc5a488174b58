"""Carries files between an ADK session and the server's."""

import mimetypes
import re
from collections import Counter
from collections.abc import Iterator

import grpc
from google.adk.agents.invocation_context import InvocationContext
from google.genai import types

from handoff import AsyncClient, v1
from handoff.adk import _conversation

# What ADK's SaveFilesAsArtifactsPlugin leaves in a message in place of a file.
_UPLOADED = re.compile(r'\[Uploaded Artifact: "(.+)"\]')
# Earlier turns' files fill a request only up to here, which is within the server's default limits.
_MAX_BYTES = 12 << 20
_MAX_FILES = 100


async def attachments(ctx: InvocationContext) -> list[v1.Attachment]:
    """The files of this message, after those of earlier ones that the coordinator answered without the server."""
    unnamed: Counter[str] = Counter()
    unsent: dict[str, types.Blob | str] = {}
    for turn in _conversation.earlier_turns(ctx.session, ctx.invocation_id):
        for event in turn:
            if event.author == "user":
                unsent.update(_files(event.content, unnamed))
            elif "run_id" in (event.custom_metadata or {}).get("handoff", {}):
                unsent.clear()
    files = [file for name, source in _files(ctx.user_content, unnamed) if (file := await _load(ctx, name, source))]
    for name, source in reversed(unsent.items()):
        if len(files) >= _MAX_FILES or any(file.name == name for file in files):
            continue
        earlier = await _load(ctx, name, source)
        if earlier and sum(len(file.data) for file in [earlier, *files]) <= _MAX_BYTES:
            files.insert(0, earlier)
    return files


def _files(content: types.Content | None, unnamed: Counter[str]) -> Iterator[tuple[str, types.Blob | str]]:
    """Each file's name, with its content or its name in the artifact service."""
    for part in (content and content.parts) or []:
        if uploaded := _UPLOADED.fullmatch(part.text or ""):
            yield _last_part(uploaded[1]) or "attachment", uploaded[1]
        elif blob := part.inline_data:
            yield _last_part(blob.display_name or "") or _make_up_name(blob, unnamed), blob


def _last_part(name: str) -> str:
    # VeADK gives a file's whole path as its display name.
    return name.replace("\\", "/").rpartition("/")[2].strip()


def _make_up_name(blob: types.Blob, unnamed: Counter[str]) -> str:
    # Under one name, each pasted screenshot would replace the one before.
    extension = mimetypes.guess_extension(blob.mime_type or "") or ""
    unnamed[extension] += 1
    return f"attachment-{unnamed[extension]}{extension}" if unnamed[extension] > 1 else f"attachment{extension}"


async def _load(ctx: InvocationContext, name: str, source: types.Blob | str) -> v1.Attachment | None:
    if isinstance(source, types.Blob):
        return v1.Attachment(name=name, media_type=source.mime_type or "", data=source.data or b"")
    if ctx.artifact_service is None:
        return None
    saved = await ctx.artifact_service.load_artifact(
        app_name=ctx.app_name, user_id=ctx.user_id, session_id=ctx.session.id, filename=source
    )
    return await _load(ctx, name, saved.inline_data) if saved and saved.inline_data else None


async def save(ctx: InvocationContext, client: AsyncClient, made: list[v1.Artifact]) -> dict[str, int]:
    """Copies the latest of each path to the runner's artifact service, if it has one, and returns their versions."""
    if ctx.artifact_service is None:
        return {}
    versions = {}
    for path, file in {file.path: file for file in made}.items():
        try:
            data = await client.fetch(_conversation.session_id(ctx.session), path=path)
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.NOT_FOUND:
                continue  # The team has removed it again.
            raise
        # To ADK a `user:` prefix means all of a user's sessions, which is not a model's choice to make.
        name = path.replace(":", "_")
        versions[name] = await ctx.artifact_service.save_artifact(
            app_name=ctx.app_name,
            user_id=ctx.user_id,
            session_id=ctx.session.id,
            filename=name,
            artifact=types.Part.from_bytes(data=data, mime_type=file.media_type),
        )
    return versions
