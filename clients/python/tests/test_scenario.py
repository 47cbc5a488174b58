"""The shared scenario, through both the blocking client and the asyncio one."""

import asyncio
import json
import os
import sys
import uuid
from datetime import datetime, timedelta
from pathlib import Path

import grpc
import pytest
from support import HELPER, last_tool_result, order_tool

from handoff import CallInfo, RunError, Tls, Tool, current_call, v1


def assert_same_as_stored(client, run, events):
    assert [event.sequence for event in events] == [event.sequence for event in client.resume(run.session_id)]


def test_collect_create_and_run_with_a_client_tool(client, testbed):
    found = client.stub.CollectResources(v1.CollectResourcesRequest(skill_hub_keywords=["support"]))
    assert "local:support-reply" in [resource.ref for resource in found.resources]
    agent = v1.AgentBlueprint(name="support", llm=v1.LlmNode(instruction="Help.", resources=["local:support-reply"]))
    created = client.stub.CreateAgents(
        v1.CreateAgentsRequest(
            session_id=found.session_id, collection_id=found.collection_id, agents=[agent], handoff_to="support"
        )
    )
    tool, calls = order_tool()
    run = client.run("Where is order 42?", session_id=found.session_id, agent=created.handoff_to, tools=[tool])

    assert list(run.text()) == ["It is ", "on its way."]
    assert (run.result().output, run.result().usage.model_calls, calls) == ("It is on its way.", 2, [42])
    assert run.result().usage.cost_micros == 40
    asked, answered = client.model_calls(run.run_id, "1")
    assert [json.loads(call.request_json) for call in (asked, answered)] == testbed("requests")
    assert (asked.reply.tool_calls[0].name, answered.usage.cost_micros) == ("order_status", 20)
    offered = {tool["function"]["name"]: tool["function"] for tool in testbed("requests")[0]["tools"]}
    assert "load_skill" in offered
    assert offered["order_status"]["description"] == "Says where an order is."
    assert offered["order_status"]["parameters"]["properties"]["number"]["type"] == "integer"
    assert "order 42 has shipped" in last_tool_result(testbed)


def test_an_async_function_is_a_tool_under_another_name(client, testbed):
    async def look_up(number: int):
        await asyncio.sleep(0)
        return {"place": "上海", "number": number}

    client.run("Where is order 42?", blueprint=HELPER, tools=[Tool(look_up, name="order_status")]).result()
    assert json.loads(last_tool_result(testbed)) == {"place": "上海", "number": 42}


def test_a_tools_failure_and_wrong_arguments_go_to_the_model(client, testbed):
    tool, calls = order_tool(lambda: 1 / 0)
    events = list(client.run("Where is order 42?", blueprint=HELPER, tools=[tool]))
    assert any(event.tool_result.is_error for event in events)
    assert "ZeroDivisionError" in last_tool_result(testbed)
    client.run("Where is order forty-two?", blueprint=HELPER, tools=[tool]).result()
    assert "valid integer" in last_tool_result(testbed)
    assert calls == [42]
    client.run("Where is order 42?", blueprint=HELPER, tools=[order_tool(sys.exit)[0]]).result()
    assert "SystemExit" in last_tool_result(testbed)


@pytest.mark.parametrize(
    ("approve", "told", "expected_calls"),
    [
        (lambda request: request.name == "order_status", "has shipped", [42]),
        (lambda _: "not on Sundays", "not on Sundays", []),
        (None, "no approver", []),
    ],
)
def test_approvals(client, testbed, approve, told, expected_calls):
    tool, calls = order_tool()
    options = {"tools": [tool], "require_approval": ["order_status"], "approve": approve}
    client.run("Where is order 42?", blueprint=HELPER, **options).result()
    assert told in last_tool_result(testbed)
    assert calls == expected_calls


def test_an_attached_file_comes_back(client, tmp_path):
    data = os.urandom(5 << 20)
    (tmp_path / "报告.bin").write_bytes(data)
    run = client.run("Why is the sky blue?", blueprint=HELPER, attachments=[tmp_path / "报告.bin"])
    run.result()
    assert client.fetch(run.session_id, "报告.bin") == data


def test_a_path_gives_the_latest_version(client):
    session_id = str(uuid.uuid4())
    for data in [b"first", b"second"]:
        files = [v1.Attachment(name="notes.txt", data=data)]
        client.run("Why is the sky blue?", session_id=session_id, blueprint=HELPER, attachments=files).result()
    assert (client.fetch(session_id, "notes.txt"), client.fetch(session_id, path="notes.txt")) == (b"first", b"second")


def test_house_rules_go_in_and_warnings_come_out(client, testbed):
    options = {"blueprint": HELPER, "attachments": [v1.Attachment(name="broken.png", data=b"no picture")]}
    (warning,) = client.run("Why is the sky blue?", instruction="Use British spelling.", **options).result().warnings
    assert warning.code == v1.WARNING_CODE_IMAGE_NOT_SHOWN
    assert "Use British spelling." in testbed("requests")[0]["messages"][0]["content"]
    with pytest.raises(RunError) as raised:
        client.run("Fail.", **options).result()
    assert list(raised.value.warnings) == [warning]


def test_handlers_know_their_call(client):
    seen = []

    async def approve(_):
        seen.append(current_call())
        return True

    tool, _ = order_tool(lambda: seen.append(current_call()))
    options = {"tools": [tool], "require_approval": ["order_status"], "approve": approve}
    run = client.run("Where is order 42?", blueprint=HELPER, **options)
    (event,) = (event for event in run if event.HasField("tool_call"))
    assert seen == [CallInfo(run.session_id, run.run_id, "helper", event.tool_call.call_id)] * 2
    with pytest.raises(LookupError):
        current_call()


def test_a_cancelled_run_is_an_error(client):
    run = client.run("Tell a story.", blueprint=HELPER)
    with pytest.raises(RunError) as raised:
        for _ in run.text():
            run.cancel()
    assert raised.value.state == v1.RUN_STATE_CANCELLED


def test_a_failed_run_is_an_error(client):
    with pytest.raises(RunError, match="the model is on holiday") as raised:
        client.run("Fail.", blueprint=HELPER).result()
    assert (raised.value.state, raised.value.code) == (v1.RUN_STATE_FAILED, v1.ERROR_CODE_MODEL_FAILED)


def test_refusals_and_an_absent_server_are_grpc_errors(client, connect):
    with pytest.raises(grpc.RpcError) as raised:
        client.run("Hello", agent="nobody").result()
    assert raised.value.code() == grpc.StatusCode.NOT_FOUND
    with pytest.raises(grpc.RpcError) as raised:
        connect(os.environ["TESTBED_CLOSED_ADDRESS"], reconnect_timeout=0.2).run("Hello").result()
    assert raised.value.code() == grpc.StatusCode.UNAVAILABLE
    with pytest.raises(grpc.RpcError) as raised:
        connect(token="wrong").run("Hello").result()
    assert raised.value.code() == grpc.StatusCode.UNAUTHENTICATED
    with pytest.raises(TypeError, match="model_name takes a list"):
        client.run("Hello", model_name="one")


def test_a_retried_reply_starts_a_new_draft(client):
    assert "".join(client.run("Stumble.", blueprint=HELPER).text()) == "Once upon \n\nOnce upon a time."


def test_a_cut_connection_loses_and_repeats_no_event(client, testbed):
    run, events = client.run("Tell a story.", blueprint=HELPER), []
    for event in run:
        events.append(event)
        if event.text_delta.text == "Once upon ":
            testbed("cut")
            testbed("release")
    assert "".join(event.text_delta.text for event in events) == "Once upon a time."
    assert_same_as_stored(client, run, events)


def test_a_silent_stream_is_opened_again(connect, testbed):
    run = connect(silence_timeout=1).run("Tell a story.", blueprint=HELPER)
    text = ""
    for piece in run.text():
        text += piece
        if piece == "Once upon ":
            testbed("lose-request-and-release", run.session_id)
    assert (text, testbed("losses")) == ("Once upon a time.", 1)


def test_a_lost_start_and_a_lost_answer_are_sent_again(client, testbed):
    session_id = str(uuid.uuid4())
    testbed("lose-response", session_id)
    testbed("lose-request", "has shipped")
    tool, calls = order_tool()
    run = client.run("Where is order 42?", session_id=session_id, blueprint=HELPER, tools=[tool])
    assert_same_as_stored(client, run, list(run))
    assert (testbed("losses"), calls, len(testbed("requests"))) == (2, [42], 2)


@pytest.mark.parametrize("how", ["restart", "crash"])
def test_a_run_survives_the_servers_end_during_a_tool(client, testbed, how):
    tool, calls = order_tool(lambda: testbed(how))
    run = client.run("Where is order 42?", blueprint=HELPER, tools=[tool])
    assert_same_as_stored(client, run, list(run))
    assert (run.result().output, calls, len(testbed("requests"))) == ("It is on its way.", [42], 2)


def test_another_client_resumes_without_repeating_a_tool(client, connect, testbed):
    tool, calls = order_tool()
    run = client.run("Where is order 42? Take your time.", blueprint=HELPER, tools=[tool])
    assert next(iter(run.text())) == "It is "
    resumed = connect().resume(run.session_id, tools=[tool])
    for _ in resumed.text():
        testbed("release")
    assert (resumed.run_id, resumed.result().output, calls) == (run.run_id, "It is on its way.", [42])
    assert run.result() == resumed.result()


def test_mutual_tls(connect, testbed):
    address, folder = os.environ["TESTBED_TLS_SERVER"], Path(os.environ["TESTBED_TLS_FOLDER"])
    trusted = connect(address, tls=Tls(folder / "ca.pem", folder / "client.pem", folder / "client.key"))
    assert trusted.run("Why is the sky blue?").result().output == "Air scatters blue light the most."
    with pytest.raises(grpc.RpcError, match="CERTIFICATE_VERIFY_FAILED"):
        connect(f"https://{address}").stub.ListTools(v1.ListToolsRequest())


def test_a_saved_teams_runs_are_listed_inspected_and_summed(client, tmp_path):
    path = tmp_path / "desk.yaml"
    path.write_text("{name: desk, root_node: a, nodes: [{id: a, type: llm, instruction: Help.}]}")
    assert client.save_team(path).name == "desk"
    assert [team.name for team in client.teams()] == ["desk"]

    labels, started, began = {"batch": str(uuid.uuid4())}, [], datetime.now() - timedelta(seconds=1)
    for _ in range(3):
        run = client.run("Why is the sky blue?", team="desk", labels=labels)
        run.result()
        started.insert(0, run.run_id)
    assert client.stub.DeleteTeam(v1.DeleteTeamRequest(name="desk")).version_count == 1
    assert [run.run_id for run in client.runs(labels=labels, since=began, page_size=2)] == started
    assert list(client.runs(labels=labels, until=began)) == []
    assert client.inspect(started[0]).executions[0].node == "a"
    usage = client.usage("node", labels=labels)
    assert (usage.groups[0].key, usage.total.usage.model_calls) == ("desk/a", 3)
    fork = client.run(fork=v1.Fork(run_id=started[0], from_node="a"))
    fork.result()
    assert client.inspect(fork.run_id).run.message == "Why is the sky blue?"
