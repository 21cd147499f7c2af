"""The client's entry point and its session handle."""

import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import urlencode

from pilothouse_client.connection import Connection, Json, PilothouseError
from pilothouse_client.runs import Decide, Reply, Run


@dataclass(frozen=True)
class Session:
    connection: Connection
    id: str

    def upload(self, name: str, content: bytes, encoding: str = "") -> Json:
        """Store an attachment. Returns its `id`, `warnings` and `encoding_previews`."""
        query = urlencode({"name": name, "encoding": encoding}, errors="replace")
        return self.connection.request("POST", f"/sessions/{self.id}/attachments?{query}", content)

    def send(self, text: str, id: str = "", attachments: Sequence[int] = ()) -> Run:
        """Submit a prompt. Submitting the same `id` again returns the same run."""
        body: Json = {"id": id or uuid.uuid4().hex, "text": text, "attachments": list(attachments)}
        self.connection.request("POST", f"/sessions/{self.id}/prompts", body, repeat=True)
        return Run(self.connection, self.id, body["id"])

    def ask(
        self, text: str, decide: Decide | None = None, reply: Reply | None = None
    ) -> Iterator[str]:
        """Send a prompt and stream its reply. Raises PilothouseError unless the run finishes."""
        run = self.send(text)

        def iter_chunks() -> Iterator[str]:
            yield from run.follow(decide, reply)
            if run.state != "finished":
                raise PilothouseError(f"The run is {run.state}. {run.error}".strip(), run.state)

        return iter_chunks()

    def events(self) -> Iterator[Json]:
        return self.connection.events(self.id)

    def stop(self) -> None:
        self.connection.request("POST", f"/sessions/{self.id}/stop")

    def undo(self) -> list[str]:
        """Revert the file changes of the last turn, and return the files' paths."""
        return list(self.connection.request("POST", f"/sessions/{self.id}/undo")["files"])


class Pilothouse(Connection):
    def session(
        self,
        project: str | os.PathLike[str] | None = None,
        *,
        profile: str | None = None,
        mode: str | None = None,
        model: str | None = None,
        key: str | None = None,
        instructions: str = "",
        values: Mapping[str, str] | None = None,
    ) -> Session:
        """Create a session, or return the existing session that has `key`."""
        body: Json = {"project": project and os.fspath(project), "profile": profile, "key": key}
        body |= {"mode": mode, "model": model, "instructions": instructions}
        body["values"] = dict(values or {})
        return Session(self, self.request("POST", "/sessions", body, repeat=bool(key))["id"])
