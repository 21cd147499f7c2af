"""Turns a user message in a history back into its text and attachments, for an edit or a fork."""

import base64
from contextlib import suppress

from runtime_manager.common.records import get_object_field, get_string_field
from workbench.history.branches import get_entry
from workbench.history.index import read_entries
from workbench.models import Attachment, Session
from workbench.runs.attachments import IMAGE_TYPES
from workbench.transcript.pi_messages import get_image_blocks, parse_user_text


def copy_user_message(source: Session, seq: int, target: Session) -> tuple[str, list[Attachment]]:
    """Return the text of the message `seq` in `source`, and its attachments, stored in `target`."""
    records = read_entries(source, [get_entry(source, seq, "user")])
    message = get_object_field(records[0][1], "message") if records else {}
    text, files = parse_user_text(message)
    contents = [(name, "text/plain", body.encode(errors="replace")) for name, body in files]
    for number, block in enumerate(get_image_blocks(message), 1):
        if (media_type := get_string_field(block, "mimeType")) in IMAGE_TYPES:
            name = f"image-{number}.{media_type.removeprefix('image/')}"
            with suppress(ValueError):  # An imported history can hold invalid Base64.
                image = base64.b64decode(get_string_field(block, "data"))
                contents.append((name, media_type, image))
    return text.encode(errors="replace").decode(), [
        target.attachments.create(
            name="".join(filter(str.isprintable, name))[:200] or "file",
            media_type=media_type,
            content=content,
        )
        for name, media_type, content in contents
    ]
