# Runs in the kernel of AgentKit's OpenCode sandbox, and starts the coding agent that its image holds.
def launch(encoded_job: str) -> None:
    import base64
    import json
    import os
    import signal
    import subprocess
    import tempfile

    job = json.loads(base64.b64decode(encoded_job))
    environment = {**os.environ, **job["environment"]}
    paths = [environment.get("SRV_PYTHONPATH"), environment.get("PYTHONPATH")]
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    # A file, since a pipe would stay open for as long as any server that the agent leaves running.
    with tempfile.TemporaryFile() as log:
        agent = subprocess.Popen(
            ["python", "-u", "agent.py", job["prompt"]],
            cwd="/home/gem/veadk_skills",
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            status = agent.wait(job["seconds"])
            ending = f"The agent ended with status {status}." if status else ""
        except subprocess.TimeoutExpired:
            os.killpg(agent.pid, signal.SIGKILL)
            agent.wait()
            ending = "The agent ran out of time."
        log.seek(max(0, log.seek(0, os.SEEK_END) - 1_000_000))
        print(log.read().decode(errors="replace") + ending)
