"""Streams the reply to one prompt, and responds to its approvals and dialogs."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, fields
from urllib.parse import quote

from pilothouse_client.connection import Connection, Json, PilothouseError

logger = logging.getLogger("pilothouse_client")
_ACTIVE_STATES = ("queued", "waiting", "running")


@dataclass(frozen=True)
class Approval:
    id: int
    session: str
    tool: str
    kind: str
    """read, write, command, host or tool."""
    target: str
    """A path, a command, a host, or a command tool with its subcommand."""
    detail: str
    arguments: list[str]
    risk: str
    caution: str
    sandboxed: bool


Decide = Callable[[Approval], bool | str]
"""Returns True to allow. Anything else denies, and a string is the reason sent to the model."""
Reply = Callable[[str, list[str]], str | None]
"""Takes a dialog's title and options, and returns the response, or None to cancel."""


class Run:
    def __init__(self, connection: Connection, session: str, prompt: str) -> None:
        self.id, self.state, self.error = prompt, "queued", ""
        self._connection, self._session = connection, session
        self._yielded_texts: dict[str, str] = {}
        self._handled_keys: set[str] = set()

    @property
    def text(self) -> str:
        """All text that `follow` has yielded."""
        return "\n\n".join(self._yielded_texts.values())

    def follow(self, decide: Decide | None = None, reply: Reply | None = None) -> Iterator[str]:
        """Yield the reply in chunks. Without a callback, a person responds in the workbench."""
        is_own_run, texts = False, dict[str, str]()
        with closing(self._connection.events(self._session)) as events:
            for event in events:
                items = [event["item"]] if event["type"] == "item" else []
                if "state" in event:
                    is_own_run = event["state"]["prompt"] == self.id
                    if event["type"] == "snapshot" or not is_own_run:
                        stored_parts = self._fetch_reply()
                        # If the run has ended, the stored reply is complete.
                        if event["type"] == "snapshot" or self.state not in _ACTIVE_STATES:
                            for part in stored_parts:
                                yield from self._yield_new_text(part["key"], part["text"])
                        if self.state not in _ACTIVE_STATES:
                            return
                        items = _get_items_since_last_prompt(event.get("items", []))
                if event["type"] == "delta" and event["key"] in texts:
                    texts[event["key"]] += event["text"]
                    yield from self._yield_new_text(event["key"], texts[event["key"]])
                for item in items if is_own_run else ():
                    if item["kind"] == "text" and not item["thinking"]:
                        if item["streaming"] or item["key"] in texts or "items" in event:
                            texts[item["key"]] = item["text"]
                            yield from self._yield_new_text(item["key"], item["text"])
                    elif item["key"] not in self._handled_keys:
                        self._respond_to_item(item, decide, reply)

    def _fetch_reply(self) -> list[Json]:
        # URL normalization would remove a ".." segment.
        name = quote(self.id, safe="").replace(".", "%2E")
        prompt = self._connection.request("GET", f"/sessions/{self._session}/prompts/{name}")
        self.state, self.error = prompt["state"], prompt["error"]
        return list(prompt["reply"])

    def _yield_new_text(self, key: str, text: str) -> Iterator[str]:
        text, yielded_text = text.lstrip(), self._yielded_texts.get(key, "")
        if len(text) > len(yielded_text):
            separator = "\n\n" if self._yielded_texts and not yielded_text else ""
            self._yielded_texts[key] = text
            yield separator + text[len(yielded_text) :]

    def _respond_to_item(self, item: Json, decide: Decide | None, reply: Reply | None) -> None:
        body: Json
        if item["kind"] == "approval" and decide:
            path = f"/approvals/{item['id']}"
            if (approval_data := self._connection.request("GET", path))["state"] != "pending":
                return
            approval = Approval(
                **{field.name: approval_data[field.name] for field in fields(Approval)}
            )
            try:
                decision = decide(approval)
            except Exception:
                logger.exception("The callback failed, so %s is denied", approval.tool)
                decision = "The program that decides this failed."
            reason = decision[:10_000] if isinstance(decision, str) else ""
            body = {"decision": "allow" if decision is True else "deny", "reason": reason}
        elif item["kind"] == "dialog" and reply:
            path, body = f"/dialogs/{item['id']}", {"value": None}
            try:
                value = reply(f"{item['title']}\n{item['text']}".strip(), item["options"])
                body["value"] = value if not item["options"] or value in item["options"] else None
            except Exception:
                logger.exception("The callback failed, so the dialog is cancelled")
        else:
            return
        self._handled_keys.add(item["key"])
        try:
            self._connection.request("POST", path, body, repeat=True)
        except PilothouseError as error:
            if error.code != "refused":  # Another client has already responded.
                raise


def _get_items_since_last_prompt(items: list[Json]) -> list[Json]:
    prompt_indexes = [index for index, item in enumerate(items) if item["kind"] == "user"]
    return items[prompt_indexes[-1] if prompt_indexes else 0 :]
