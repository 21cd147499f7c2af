"""Converts bytes to text. A declared charset wins, and otherwise chardet detects the encoding."""

import codecs
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import webencodings

from runtime_manager.common.exceptions import InvalidInputError

MAX_PREVIEW_LINES, PREVIEW_CONTEXT_LENGTH = 3, 40
# Valid multibyte characters per invalid byte, from which undeclared content is damaged UTF-8.
MIN_VALID_UTF8_RATIO = 4
# The encodings that a user can choose from, by Python's codec name.
ENCODING_NAMES = {
    "utf-8": "UTF-8",
    **{f"cp{number}": f"Windows-{number}" for number in (1252, 1250, 1251, *range(1253, 1259))},
    "cp874": "Windows-874",
    "cp932": "Shift_JIS",
    "euc_jp": "EUC-JP",
    "gb18030": "GB18030",
    "big5hkscs": "Big5",
    "cp949": "EUC-KR",
    "iso8859-15": "ISO-8859-15",
    "iso8859-2": "ISO-8859-2",
    "koi8-r": "KOI8-R",
    "mac-roman": "Macintosh",
    "cp850": "IBM850",
    "cp866": "IBM866",
}
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_NON_ASCII_CONTEXT = re.compile(
    rf"[^\r\n]{{0,{PREVIEW_CONTEXT_LENGTH}}}?[^\0-\x7f][^\r\n]{{0,{PREVIEW_CONTEXT_LENGTH}}}"
)


@dataclass(frozen=True)
class DecodedText:
    text: str
    encoding: str
    is_uncertain: bool = False


@dataclass(frozen=True)
class EncodingPreview:
    encoding: str
    preview: str


def _find_codec(charset: str) -> str | None:
    """As in browsers, labels such as "iso-8859-1" and "gb2312" select their supersets."""
    with suppress(LookupError, ValueError):
        web_encoding = webencodings.lookup(charset)
        # Browsers read "us-ascii" as Windows-1252, but it is the default label of any 8-bit text.
        if not web_encoding or web_encoding.name == "replacement" or "ascii" in charset.lower():
            "".encode(charset)  # Raises for a codec that is not a text encoding, such as zlib.
            codec = codecs.lookup(charset).name
            # These are not charsets, and the first two take quadratic time.
            return None if re.search("punycode|idna|escape", codec) else codec
        return codecs.lookup(web_encoding.codec_info.name).name
    return None


def _decode(content: bytes, codec: str, errors: str, is_truncated: bool) -> DecodedText:
    text = codecs.getincrementaldecoder(codec)(errors).decode(content, final=not is_truncated)
    return DecodedText(text.removeprefix("\ufeff"), ENCODING_NAMES.get(codec, codec.upper()))


def _decode_damaged_utf8(content: bytes, min_valid_ratio: int) -> str | None:
    """Read invalid bytes as Windows-1252, which web forms and logs mix into UTF-8.

    Return None unless `content` has `min_valid_ratio` multibyte characters for each of them.
    """
    text = content.decode("utf-8-sig", "surrogateescape")
    repaired_text, invalid_count = re.subn(
        "[\udc80-\udcff]",
        lambda match: match[0].encode(errors="surrogateescape").decode("cp1252", "replace"),
        text,
    )
    valid_count = len(text) - len(text.encode("ascii", "ignore")) - invalid_count
    return repaired_text if 0 < invalid_count * min_valid_ratio <= valid_count else None


def decode_text(
    content: bytes,
    declared_charset: str = "",
    *,
    candidates: Sequence[str] | None = None,
    is_truncated: bool = False,
) -> DecodedText | None:
    """Return None for binary content. `candidates` restricts the detection to those encodings.

    `declared_charset` does not count if it is unknown, if `content` is not valid in it, or if
    `content` declares its own with a byte order mark. UTF-8 may have a few invalid bytes.
    """
    if not content.startswith(_BYTE_ORDER_MARKS) and (codec := _find_codec(declared_charset)):
        with suppress(UnicodeError):
            return _decode(content, codec, "strict", is_truncated)
        if codec == "utf-8" and (text := _decode_damaged_utf8(content, 1)):
            return DecodedText(text, "UTF-8")
    import chardet  # Imported lazily, because its models take megabytes.

    detection = chardet.detect(
        content,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        max_bytes=len(content) + 1,
        prefer_superset=True,
        compat_names=False,
        include_encodings=candidates,
    )
    if not detection["encoding"]:
        return None
    decoded = _decode(content, codecs.lookup(detection["encoding"]).name, "replace", is_truncated)
    is_uncertain = detection["confidence"] < chardet.MINIMUM_THRESHOLD and bool(decoded.text)
    # One invalid byte makes chardet rule out UTF-8.
    if not decoded.encoding.startswith("UTF") and (
        text := _decode_damaged_utf8(content, MIN_VALID_UTF8_RATIO)
    ):
        return DecodedText(text, "UTF-8", is_uncertain=True)
    return DecodedText(decoded.text, decoded.encoding, is_uncertain)


def validate_encoding(content: bytes, encoding: str) -> None:
    """Check a user's choice. The message has no subject, so that callers can prefix a name."""
    if not (codec := _find_codec(encoding)):
        raise InvalidInputError(
            "encoding_unknown",
            "cannot be read as “{encoding}”, which is not an encoding such as Windows-1252",
            encoding=encoding[:50],
        )
    try:
        content.decode(codec)
    except UnicodeError as error:
        if codec == "utf-8" and _decode_damaged_utf8(content, 1):
            return
        raise InvalidInputError(
            "encoding_mismatch",
            "is not valid {encoding} at byte {offset}",
            encoding=encoding,
            offset=getattr(error, "start", 0),
        ) from None


def build_preview(text: str) -> str:
    """Return the first passages with non-ASCII characters, since only those differ by encoding."""
    passages, position = list[str](), 0
    while len(passages) < MAX_PREVIEW_LINES and (
        character := re.compile(r"[^\0-\x7f]").search(text, position)
    ):
        start = max(position, character.start() - PREVIEW_CONTEXT_LENGTH)
        passage = _NON_ASCII_CONTEXT.search(text, start) or character
        passages.append(passage[0])
        position = passage.end()
    return "\n".join(passages)


def list_encoding_previews(
    content: bytes, detected: DecodedText, is_truncated: bool = False
) -> list[EncodingPreview]:
    """Return one preview for each distinct text that `content` decodes to, `detected` first."""
    encodings_by_text = {detected.text: detected.encoding}
    for codec in ENCODING_NAMES:
        with suppress(UnicodeError):
            decoded = _decode(content, codec, "strict", is_truncated)
            if not re.search("[\x80-\x9f]", decoded.text):  # No text has C1 control characters.
                encodings_by_text.setdefault(decoded.text, decoded.encoding)
    return [EncodingPreview(name, build_preview(text)) for text, name in encodings_by_text.items()]


def describe_uncertain_encoding(previews: Sequence[EncodingPreview]) -> str:
    """A warning for the model, and for a reader who cannot choose. It quotes two alternatives."""
    first_lines: dict[str, str] = {}
    for choice in previews:
        first_lines.setdefault(choice.preview.partition("\n")[0], choice.encoding)
    alternatives = "".join(
        f" In {encoding} it has “{line}”." for line, encoding in list(first_lines.items())[1:3]
    )
    return f"The encoding is uncertain. It was read as {previews[0].encoding}.{alternatives}"
