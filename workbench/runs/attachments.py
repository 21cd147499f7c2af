"""Validates, converts and stores the images and files that are attached to a prompt."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from html import escape

from django.utils import timezone

from runtime_manager.common.exceptions import ApplicationError, ConflictError, InvalidInputError
from runtime_manager.common.records import Json
from workbench.documents.decoding import EncodingPreview
from workbench.documents.extraction import Document, extract_document
from workbench.models import Attachment, Prompt, Session
from workbench.transcript.pi_messages import escape_attachment_tags

MAX_UPLOAD_BYTES = 25 * 2**20
MAX_ATTACHMENTS = 10
IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
MAX_IMAGE_PIXELS = 64_000_000
# Limits that every provider accepts.
MAX_IMAGE_DIMENSION, MAX_IMAGE_BYTES = 2000, 3_500_000
UNSENT_RETENTION = timedelta(days=7)


@dataclass(frozen=True)
class Upload:
    attachment: Attachment
    warnings: Sequence[str]
    encoding_previews: Sequence[EncodingPreview]


def add_attachment(
    session: Session, name: str, content: bytes, encoding: str = "", declared_charset: str = ""
) -> Upload:
    """`encoding` is the user's choice, and must fit. `declared_charset` counts only if it fits."""
    document = Document("")
    name = "".join(filter(str.isprintable, name))[:200] or "file"
    try:
        if len(content) > MAX_UPLOAD_BYTES:
            raise InvalidInputError(
                "attachment_too_large", "is larger than {max_mb} MB", max_mb=MAX_UPLOAD_BYTES >> 20
            )
        if not (image := _convert_image(content)):
            charset = encoding or declared_charset
            document = extract_document(content, charset, is_strict=bool(encoding))
    except ApplicationError as error:
        if error.code in ("encoding_unknown", "encoding_mismatch"):
            raise InvalidInputError(
                "attachment_encoding_invalid",
                "{name} {cause}. Choose another encoding.",
                name=name,
                cause=error,
            ) from None
        raise InvalidInputError(
            "attachment_rejected",
            "{name} {cause}. Put it in the project, and name it with @.",
            name=name,
            cause=error,
        ) from None
    Attachment.objects.filter(
        prompt=None, created_at__lt=timezone.now() - UNSENT_RETENTION
    ).delete()
    text = document.text + "".join(f"\n[Note: {warning}]" for warning in document.warnings)
    media_type, stored_content = image or ("text/plain", text.encode())
    attachment = session.attachments.create(
        name=name, media_type=media_type, content=stored_content
    )
    return Upload(attachment, document.warnings, document.encoding_previews)


def _convert_image(content: bytes) -> tuple[str, bytes] | None:
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        image = Image.open(io.BytesIO(content), formats=["PNG", "JPEG", "GIF", "WEBP"])
        if image.width * image.height > MAX_IMAGE_PIXELS:
            raise Image.DecompressionBombError
        image.load()
    except UnidentifiedImageError:
        return None
    except OSError, ValueError, SyntaxError, Image.DecompressionBombError:
        raise InvalidInputError(
            "image_invalid",
            "is damaged, or has more than {max_megapixels} megapixels",
            max_megapixels=MAX_IMAGE_PIXELS // 10**6,
        ) from None
    # Re-encoding also removes EXIF metadata, such as the GPS location.
    oriented_image, is_lossy = ImageOps.exif_transpose(image), image.format in ("JPEG", "MPO")
    oriented_image.thumbnail((MAX_IMAGE_DIMENSION, MAX_IMAGE_DIMENSION))
    if not is_lossy:
        oriented_image.convert("RGBA").save(buffer := io.BytesIO(), "PNG")
        if buffer.tell() <= MAX_IMAGE_BYTES:
            return "image/png", buffer.getvalue()
    oriented_image.convert("RGB").save(buffer := io.BytesIO(), "JPEG", quality=85)
    return "image/jpeg", buffer.getvalue()


def attach_to_prompt(prompt: Prompt, attachment_ids: Sequence[int]) -> None:
    if not attachment_ids:
        return
    if len(attachment_ids) > MAX_ATTACHMENTS:
        raise InvalidInputError(
            "too_many_attachments",
            "A message can have {max_count} attachments. Remove some.",
            max_count=MAX_ATTACHMENTS,
        )
    unattached = Attachment.objects.filter(
        session=prompt.session_id, prompt=None, pk__in=attachment_ids
    )
    if unattached.update(prompt=prompt) != len(set(attachment_ids)):
        raise ConflictError(
            "attachment_expired", "An attachment has expired. Remove it, and add it again."
        )


def build_prompt_arguments(prompt: Prompt) -> Json:
    """The arguments of Pi's `prompt` command."""
    texts, images = [escape_attachment_tags(prompt.text)], []
    for attachment in prompt.attachments.order_by("pk"):
        if attachment.is_image:
            data = base64.b64encode(attachment.content).decode()
            images.append({"type": "image", "data": data, "mimeType": attachment.media_type})
        else:
            text = bytes(attachment.content).decode().replace("\n</file>", "\n<\\/file>")
            texts.append(f'<file name="{escape(attachment.name)}">\n{text}\n</file>')
    return {"message": "\n\n".join(filter(None, texts))} | ({"images": images} if images else {})
