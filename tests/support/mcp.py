"""The reference MCP server, over stdio or streamable HTTP."""

import os
import re
import subprocess
from contextlib import contextmanager
from urllib.parse import quote

from filelock import FileLock

from tests.support.runtime import CACHE_DIRECTORY, build_clean_environment, find_toolchain_program
from tests.support.waiting import wait_until

MCP_SERVER_PACKAGE, MCP_SERVER_VERSION = "@modelcontextprotocol/server-everything", "2026.8.31"
# Binds the server to loopback, and logs each request's method and headers.
_PRELOAD = """import http from "node:http";
const { emit, listen } = http.Server.prototype;
http.Server.prototype.listen = function () {
  return listen.call(this, 0, "127.0.0.1", () => console.log(`PORT ${this.address().port}`));
};
http.Server.prototype.emit = function (event, request, ...rest) {
  const { authorization, "mcp-session-id": id } = request?.headers ?? {};
  if (event === "request") console.log(`REQUEST ${request.method} ${authorization} ${!!id}`);
  return emit.call(this, event, request, ...rest);
};"""


def ensure_mcp_server_installed():
    directory = CACHE_DIRECTORY / f"server-everything-{MCP_SERVER_VERSION}"
    path = f"{find_toolchain_program('node').parent}{os.pathsep}{os.environ['PATH']}"
    with FileLock(CACHE_DIRECTORY / "server-everything.lock"):
        if not (directory / "ready").exists():
            command = [
                "npm",
                "install",
                "--prefix",
                str(directory),
                f"{MCP_SERVER_PACKAGE}@{MCP_SERVER_VERSION}",
            ]
            command += ["--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]
            subprocess.run(command, env=build_clean_environment(PATH=path), check=True)
            (directory / "ready").touch()
    return directory / "node_modules"


@contextmanager
def run_http_mcp_server(log_file):
    """Yields the server's URL."""
    script = ensure_mcp_server_installed() / MCP_SERVER_PACKAGE / "dist/index.js"
    command = [find_toolchain_program("node"), f"--import=data:text/javascript,{quote(_PRELOAD)}"]
    with (
        log_file.open("w") as log,
        subprocess.Popen([*command, script, "streamableHttp"], stdout=log, stderr=log) as process,
    ):
        try:
            port = wait_until(lambda: re.search(r"PORT (\d+)\n", log_file.read_text()))[1]
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            process.kill()
