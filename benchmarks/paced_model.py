"""A paced OpenAI-compatible streaming model on 127.0.0.1, for benchmarks.

It runs in a separate process, so that the measuring code cannot affect its timing.
``key=value`` words in the last user message choose the reply:

    bytes=N    length of the markdown reply (default 64)
    rate=N     deltas per second (default 0: as fast as possible)
    chunk=N    characters per delta (default 4)
    shape=WORD ``prose`` (default), or all one ``code`` block or one ``table``
    tag=WORD   the reply runs from ``FIRST-WORD`` to ``LAST-WORD``

Prints the base URL, then one JSON line per request. Its ``received``,
``first`` and ``last`` times are Unix seconds, for measuring the latency to paint.
"""

import json
import re
import sys
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]

SECTION = """\
## Step {n}

The **parser** reads each record, checks it against `schema_{n}` and hands it to
the worker. A record that fails is kept, with its *reason*, for the next run.

- Validate the input before the cache is touched.
- Retry at most {n} times, then report the error.

```python
def step_{n}(items: list[int], limit: int = {n}) -> int:
    total = 0
    for index, item in enumerate(items):
        if index > limit:
            raise ValueError(f"too many items: {{index}}")
        total += item * {n}
    return total
```

"""


# The prefix, the repeated template and the suffix of each shape.
SHAPES = {
    "prose": ("", SECTION, ""),
    "code": ("```python\n", SECTION.split("```")[1].removeprefix("python\n") + "\n", "```\n\n"),
    "table": (
        "| Step | Schema | Reason | Retries |\n|---|---|---|--:|\n",
        "| Step {n} | `schema_{n}` | The record **failed** its check | {n} |\n",
        "\n",
    ),
}


def build_markdown(size: int, tag: str, shape: str) -> str:
    """Return `size` characters (or just the markers) with every code fence closed."""
    head, tail = f"FIRST-{tag}\n\n", f"\n\nLAST-{tag}"
    prefix, template, suffix = SHAPES[shape]
    remaining_length = max(0, size - len(head + prefix + suffix + tail))
    sections: list[str] = []
    while len(section := template.format(n=len(sections) + 1)) <= remaining_length:
        sections.append(section)
        remaining_length -= len(section)
    return (
        head
        + prefix
        + "".join(sections)
        + suffix
        + ("done " * remaining_length)[:remaining_length]
        + tail
    )


def parse_options(messages: list[Json]) -> dict[str, str]:
    prompt = next((m["content"] for m in reversed(messages) if m["role"] == "user"), "")
    if not isinstance(prompt, str):
        prompt = " ".join(part.get("text", "") for part in prompt)
    numbers = re.findall(r"\b(bytes|rate|chunk)=(\d+)", prompt)
    return dict(numbers + re.findall(r"\b(tag|shape)=(\w+)", prompt))


class Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        record: Json = {"received": time.time(), "complete": False}
        messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
        options = parse_options(messages)
        with suppress(ConnectionError):  # The client may abort or exit mid-reply.
            self.stream_reply(options, record)
            record["complete"] = True
        sys.stdout.write(json.dumps(options | record) + "\n")
        sys.stdout.flush()

    def stream_reply(self, options: dict[str, str], record: Json) -> None:
        body = build_markdown(
            int(options.get("bytes", 64)),
            options.get("tag", "reply"),
            options.get("shape", "prose"),
        )
        rate, chunk = int(options.get("rate", 0)), max(1, int(options.get("chunk", 4)))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        record["first"], started_at = time.time(), time.monotonic()
        for index, offset in enumerate(range(0, len(body), chunk)):
            # Schedule relative to `started_at`, so that a late delta does not delay the rest.
            if rate and (delay_seconds := started_at + index / rate - time.monotonic()) > 0:
                time.sleep(delay_seconds)
            self.write_event({"content": body[offset : offset + chunk]})
            record.update(deltas=index + 1, last=time.time())
        self.end_stream("stop", record["deltas"])

    def write_event(self, delta: Json, finish_reason: str | None = None, **extra: Json) -> None:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        event = {"id": "paced", "object": "chat.completion.chunk", "choices": [choice], **extra}
        self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())

    def end_stream(self, reason: str, tokens: int) -> None:
        usage = {"prompt_tokens": 100, "completion_tokens": tokens, "total_tokens": 100 + tokens}
        self.write_event({}, reason, usage=usage)
        self.wfile.write(b"data: [DONE]\n\n")

    def log_message(self, format: str, *args: Any) -> None:
        """Disable the access log: stdout has the request log."""


class Server(ThreadingHTTPServer):
    request_queue_size = 128


def main() -> None:
    with Server(("127.0.0.1", 0), Handler) as server:
        print(f"http://127.0.0.1:{server.server_port}/v1", flush=True)
        with suppress(KeyboardInterrupt):
            server.serve_forever()


if __name__ == "__main__":
    main()
