"""The ADK agent that stands for whichever team the server runs."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from typing import Any

import grpc
from google.adk.agents import BaseAgent
from google.adk.agents.invocation_context import InvocationContext
from google.adk.agents.run_config import StreamingMode
from google.adk.events import Event, EventActions
from google.genai import types
from google.protobuf.json_format import MessageToDict

from handoff import AsyncClient, v1
from handoff._text import AnswerText
from handoff.adk import _conversation

# ADK keeps state under `temp:` for one turn and never stores it.
TARGET_KEY = "temp:handoff_target"


class TeamAgent(BaseAgent):
    """Holds nothing of any session, so one serves them all and the agent tree never grows."""

    # Hides this agent from the coordinator's own transfer tool: only create_agents leads here.
    mode: str = "single_turn"
    connect: Callable[[], AsyncClient]
    run_options: dict[str, Any]

    async def _run_async_impl(self, ctx: InvocationContext) -> AsyncGenerator[Event, None]:
        streaming = ctx.run_config is not None and ctx.run_config.streaming_mode == StreamingMode.SSE
        answer = AnswerText()
        files: list[v1.Artifact] = []
        async with self.connect() as client:
            run = client.run(
                _conversation.text(ctx.user_content),
                session_id=_conversation.session_id(ctx.session),
                history=_conversation.history(ctx.session, ctx.invocation_id),
                attachments=_conversation.attachments(ctx.user_content),
                **ctx.session.state[TARGET_KEY],
                **self.run_options,
            )
            try:
                async with aclosing(run.__aiter__()) as events:
                    async for event in events:
                        # The user's own attachments belong to no node.
                        if event.HasField("artifact") and event.node:
                            files.append(event.artifact)
                        if streaming:
                            yield self._partial(ctx, event, answer.piece(event))
            except (asyncio.CancelledError, GeneratorExit):
                # Nobody will resume an abandoned turn, so stop paying for it.
                with suppress(grpc.RpcError, asyncio.TimeoutError):
                    await asyncio.wait_for(run.cancel(), timeout=5)
                raise
            saved = await _save(ctx, client, files)
            finished = await run.result()
        yield self._event(
            ctx,
            content=types.Content(role="model", parts=[types.Part(text=finished.output)]),
            actions=EventActions(artifact_delta=saved),
            custom_metadata={"handoff": {"session_id": run.session_id, "run_id": run.run_id}},
            usage_metadata=types.GenerateContentResponseUsageMetadata(
                prompt_token_count=finished.usage.input_tokens,
                cached_content_token_count=finished.usage.cached_input_tokens,
                candidates_token_count=finished.usage.output_tokens,
                total_token_count=finished.usage.input_tokens + finished.usage.output_tokens,
            ),
        )

    def _partial(self, ctx: InvocationContext, event: v1.RunHandoffResponse, text: str) -> Event:
        thought = event.reasoning_delta.text
        part = types.Part(text=thought, thought=True) if thought else types.Part(text=text)
        return self._event(
            ctx,
            partial=True,
            content=types.Content(role="model", parts=[part]) if part.text else None,
            custom_metadata={"handoff": MessageToDict(event, preserving_proto_field_name=True)},
        )

    def _event(self, ctx: InvocationContext, **fields: Any) -> Event:
        return Event(invocation_id=ctx.invocation_id, author=self.name, branch=ctx.branch, **fields)


async def _save(ctx: InvocationContext, client: AsyncClient, files: list[v1.Artifact]) -> dict[str, int]:
    """Copies files to the runner's artifact service, if it has one, and returns their versions."""
    if ctx.artifact_service is None:
        return {}
    versions = {}
    for file in files:
        data = await client.fetch(_conversation.session_id(ctx.session), file.name)
        # To ADK a `user:` prefix means all of a user's sessions, which is not a model's choice to make.
        name = file.name.replace(":", "_")
        versions[name] = await ctx.artifact_service.save_artifact(
            app_name=ctx.app_name,
            user_id=ctx.user_id,
            session_id=ctx.session.id,
            filename=name,
            artifact=types.Part.from_bytes(data=data, mime_type=file.media_type),
        )
    return versions
