"""Seeded, realistic Pi v3 histories. The output is deterministic."""

import json
import random
import re
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

Json = dict[str, Any]

EPOCH = datetime(2026, 1, 1, tzinfo=UTC)
PROVIDER, MODEL = "mock", "paced"
NOUNS = [
    "cache",
    "parser",
    "request",
    "session",
    "index",
    "worker",
    "queue",
    "schema",
    "router",
    "token",
    "buffer",
    "config",
]
VERBS = [
    "loads",
    "validates",
    "rebuilds",
    "skips",
    "retries",
    "flushes",
    "merges",
    "rejects",
    "wraps",
    "returns",
]
PREPOSITIONS = ["before the", "after each", "without the", "for every", "inside the", "using the"]


@dataclass(frozen=True)
class History:
    id: str
    first_marker: str
    last_marker: str


class ConversationGenerator:
    """Generates the content of one conversation from `rng`."""

    def __init__(self, rng: random.Random) -> None:
        self.rng = rng

    def generate_identifier(self) -> str:
        return "_".join(self.rng.sample(NOUNS, 2))

    def generate_sentence(self) -> str:
        choose = self.rng.choice
        subject = choose([choose(NOUNS), f"`{self.generate_identifier()}`", f"**{choose(NOUNS)}**"])
        clause = f"The {subject} {choose(VERBS)} the {choose(NOUNS)}"
        return f"{clause} {choose(PREPOSITIONS)} {choose(NOUNS)}."

    def generate_prose(self, max_sentences: int) -> str:
        return " ".join(self.generate_sentence() for _ in range(self.rng.randint(1, max_sentences)))

    def generate_code(self, function_count: int) -> str:
        return "\n\n".join(
            f"def {self.generate_identifier()}"
            f"(items: list[int], limit: int = {self.rng.randint(2, 99)}) -> int:\n"
            f"    if len(items) > limit:\n"
            f'        raise ValueError("too many for {self.generate_identifier()}")\n'
            f"    return sum(item * {self.rng.randint(2, 9)} for item in items)"
            for _ in range(function_count)
        )

    def generate_markdown(self) -> str:
        parts = [f"## Changes to the {self.rng.choice(NOUNS)}", self.generate_prose(5)]
        if self.rng.random() < 0.6:
            parts.append(
                "\n".join(f"- {self.generate_sentence()}" for _ in range(self.rng.randint(2, 5)))
            )
        if self.rng.random() < 0.7:
            parts.append(f"```python\n{self.generate_code(self.rng.randint(1, 4))}\n```")
        if self.rng.random() < 0.15:
            rows = (
                f"| {self.generate_identifier()} | {self.rng.randint(1, 900)} |" for _ in range(4)
            )
            parts.append("\n".join(["| Case | ms |", "|---|---|", *rows]))
        return "\n\n".join([*parts, self.generate_prose(2)])

    def generate_tool_use(self) -> tuple[str, Json, str]:
        """Return a tool's name, its arguments and its output."""
        path = f"src/{self.generate_identifier()}.py"
        tool = self.rng.choices(["read", "bash", "edit", "write"], [4, 3, 2, 1])[0]
        size = min(200, 1 + int(self.rng.lognormvariate(2, 1)))  # Mostly small, a few large.
        if tool == "read":
            return tool, {"path": path}, self.generate_code(size)
        if tool == "bash":
            lines = (
                f"tests/test_{self.generate_identifier()}.py::test_{n} PASSED"
                for n in range(size * 2)
            )
            return tool, {"command": f"pytest -v -k {self.generate_identifier()}"}, "\n".join(lines)
        if tool == "edit":
            edits = [{"oldText": self.generate_code(1), "newText": self.generate_code(2)}]
            return tool, {"path": path, "edits": edits}, f"Replaced 1 block in {path}."
        return tool, {"path": path, "content": self.generate_code(size)}, f"Wrote {path}."

    def build_assistant_message(self, content: list[Json], stop_reason: str) -> Json:
        token_counts = {
            "input": self.rng.randint(2_000, 60_000),
            "output": self.rng.randint(30, 900),
        }
        token_counts |= {"cacheRead": 0, "cacheWrite": 0}
        cost = dict.fromkeys([*token_counts, "total"], 0)
        return {
            "role": "assistant",
            "content": content,
            "api": "openai-completions",
            "provider": PROVIDER,
            "model": MODEL,
            "usage": {**token_counts, "totalTokens": sum(token_counts.values()), "cost": cost},
            "stopReason": stop_reason,
        }

    def generate_tool_round(self) -> Iterator[Json]:
        tool, arguments, output = self.generate_tool_use()
        call_id = f"call_{self.rng.getrandbits(64):016x}"
        content: list[Json] = [build_text_block(self.generate_sentence())]
        if self.rng.random() < 0.3:
            content.insert(0, {"type": "thinking", "thinking": self.generate_prose(8)})
        content.append({"type": "toolCall", "id": call_id, "name": tool, "arguments": arguments})
        yield self.build_assistant_message(content, "toolUse")
        yield {
            "role": "toolResult",
            "toolCallId": call_id,
            "toolName": tool,
            "content": [build_text_block(output)],
            "isError": tool == "bash" and self.rng.random() < 0.1,
        }

    def generate_conversation(self, pair_count: int, tag: str) -> Iterator[Json]:
        """Yield `2 * pair_count` messages: complete turns, each with 0-6 tool rounds."""
        remaining_count, prefix = pair_count, f"START-{tag} "
        while remaining_count:
            rounds = min(self.rng.randint(0, 6), remaining_count - 1)
            remaining_count -= rounds + 1
            yield {
                "role": "user",
                "content": [build_text_block(f"{prefix}{self.generate_prose(3)} Please fix it.")],
            }
            for _ in range(rounds):
                yield from self.generate_tool_round()
            suffix = "" if remaining_count else f"\n\nEND-{tag}"
            yield self.build_assistant_message(
                [build_text_block(self.generate_markdown() + suffix)], "stop"
            )
            prefix = ""


def build_text_block(value: str) -> Json:
    return {"type": "text", "text": value}


def format_timestamp(timestamp: datetime) -> str:
    return timestamp.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def write_history(
    sessions_directory: Path, cwd: str, entry_count: int, seed: int, number: int
) -> History:
    """Write a header and `entry_count` entries (at least 3). A higher `number` is newer."""
    directory = sessions_directory / f"--{cwd.removeprefix('/').replace('/', '-')}--"
    directory.mkdir(parents=True, exist_ok=True)
    tag = f"{seed}-{number}"
    rng = random.Random(tag)
    now = EPOCH + timedelta(hours=number)
    session_id = str(uuid.UUID(int=rng.getrandbits(128), version=4))
    header = {
        "type": "session",
        "version": 3,
        "id": session_id,
        "timestamp": format_timestamp(now),
        "cwd": cwd,
    }
    bodies: list[Json] = [{"type": "model_change", "provider": PROVIDER, "modelId": MODEL}]
    if entry_count % 2 == 0:  # Messages come in pairs, so the preamble sets the parity.
        bodies.append({"type": "thinking_level_change", "thinkingLevel": "off"})
    messages = ConversationGenerator(rng).generate_conversation(
        (entry_count - len(bodies)) // 2, tag
    )
    bodies += ({"type": "message", "message": message} for message in messages)

    path = directory / f"{re.sub('[:.]', '-', format_timestamp(now))}_{session_id}.jsonl"
    with path.open("w", encoding="utf-8", newline="\n") as file:
        print(json.dumps(header, separators=(",", ":")), file=file)
        parent = None
        for body, entry_id in zip(bodies, rng.sample(range(2**32), entry_count), strict=True):
            now += timedelta(milliseconds=rng.randint(200, 20_000))
            if "message" in body:
                body["message"]["timestamp"] = round(now.timestamp() * 1000)
            tree_fields = {
                "id": f"{entry_id:08x}",
                "parentId": parent,
                "timestamp": format_timestamp(now),
            }
            entry = {"type": body["type"], **tree_fields, **body}
            print(json.dumps(entry, separators=(",", ":")), file=file)
            parent = entry["id"]
    return History(session_id, f"START-{tag}", f"END-{tag}")
