"""The installed Pi in RPC mode, with its built-in providers and tools and without the relay."""

import json
import queue
import subprocess
import threading

from tests.integration.providers.namespace import assert_only_loopback
from tests.support.runtime import ensure_runtime_installed, find_toolchain_program

TIMEOUT_SECONDS = 120
CLI_PATH = "node_modules/@earendil-works/pi-coding-agent/dist/bundle/cli.js"


class BarePi:
    def __init__(self, home, project, proxy, agent_files, variables):
        """`agent_files` maps the names of files in Pi's agent directory to their JSON content."""
        assert_only_loopback()
        agent_directory = home / "agent"
        agent_directory.mkdir(parents=True)
        for name, content in agent_files.items():
            (agent_directory / name).write_text(json.dumps(content))
        runtime = ensure_runtime_installed()
        version_directory = json.loads((runtime / "state.json").read_text())["active"]["folder"]
        node = find_toolchain_program("node")
        self._process = subprocess.Popen(
            [node, runtime / "versions" / version_directory / CLI_PATH, "--mode", "rpc"],
            cwd=project,
            env={
                "HOME": str(home),
                "PATH": f"{node.parent}:/usr/bin:/bin",
                "PI_CODING_AGENT_DIR": str(agent_directory),
                "PI_OFFLINE": "1",
                "HTTPS_PROXY": proxy.url,
                "NODE_EXTRA_CA_CERTS": str(proxy.ca_file),
                "NODE_COMPILE_CACHE": str(home.parent / "compile-cache"),
                **variables,
            },
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._records = queue.SimpleQueue()
        threading.Thread(target=self._read_records, daemon=True).start()

    def _read_records(self):
        with self._process.stdout as lines:
            for line in lines:
                self._records.put(json.loads(line))
        self._records.put(None)

    def _wait_for_record(self, record_type):
        while record := self._records.get(timeout=TIMEOUT_SECONDS):
            if record["type"] == record_type:
                return record
        raise AssertionError(f"Pi exited with status {self._process.wait()} before {record_type}.")

    def send_command(self, command, **fields):
        self._process.stdin.write(json.dumps({"type": command, **fields}).encode() + b"\n")
        self._process.stdin.flush()
        response = self._wait_for_record("response")
        assert response["success"], response
        return response.get("data")

    def select_model(self, provider, model, thinking_level):
        self.send_command("set_model", provider=provider, modelId=model)
        self.send_command("set_thinking_level", level=thinking_level)

    def run_prompt(self, text):
        self.send_command("prompt", message=text)
        self._wait_for_record("agent_settled")

    def close(self):
        self._process.stdin.close()
        try:
            self._process.wait(TIMEOUT_SECONDS)
        finally:
            self._process.kill()
