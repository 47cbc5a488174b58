"""Runs scripts/demo as a user would, once on the real small model and once on the testbed's scripted one."""

import os
import re
import subprocess
from pathlib import Path

import pytest

DEMO = Path(__file__).resolve().parents[1] / "demo"


def demo(folder, *arguments):
    kept = ("PATH", "HOME", "HANDOFF_TOOLS_DIR", "CARGO", "RUST")
    closed = f"http://{os.environ['TESTBED_CLOSED_ADDRESS']}"
    variables = {name: value for name, value in os.environ.items() if name.startswith(kept)} | {
        "HANDOFF_STORE": "memory",
        "HANDOFF_SKILL_HUB_URL": closed,
        "HANDOFF_CLOUD_GATEWAY": closed,
        "HANDOFF_IAM_FILE": "no-iam-file",
    }
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([DEMO, *arguments], cwd=folder, env=variables, start_new_session=True, **pipes) as process:
        stdout, stderr = process.communicate()
    assert process.returncode == 0, stdout + stderr
    # Nothing is left in its process group.
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)
    return stdout, stderr


def test_with_no_endpoint_the_shipped_team_runs_on_the_small_model(tmp_path):
    (tmp_path / ".env").write_text('# MODEL_AGENT_API_KEY=commented-out\nMODEL_AGENT_API_BASE=""\n')
    stdout, stderr = demo(tmp_path)
    print(stdout)
    assert re.search(r"CollectResources: .*local:support-reply.*\nCreateAgents: support_desk\nRunHandoff: ", stdout)
    assert re.search(
        r"\[rules\]\n\(calls load_skill .*\w.*\[reply\]\n.*\w.*Completed: \d+ model calls", stdout, re.DOTALL
    )
    assert int(re.search(r"(\d+) out", stdout)[1]) > 10
    assert "designing teams takes a stronger model" in stderr


def test_with_an_endpoint_the_coordinator_is_asked(tmp_path):
    settings = f"export MODEL_AGENT_API_BASE={os.environ['MODEL_AGENT_API_BASE']}\r\nMODEL_AGENT_NAME=scripted\r\n"
    (tmp_path / ".env").write_text(settings)
    stdout, _ = demo(tmp_path, "Why is the sky blue?")
    assert stdout.strip() == "Air scatters blue light the most."
