"""Parsing of real-world and malformed mail."""

import io
from email.message import EmailMessage

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from panel.inbox.actions.drafts import build_reply_message
from panel.inbox.actions.ingestion import ingest_mail, ingest_upload
from panel.inbox.mail.headers import get_raw_header
from panel.inbox.mail.parsing import parse_headers
from panel.inbox.models import Draft, Inbox, Version
from panel.inbox.prompts import format_mail_for_model
from runtime_manager.common.exceptions import ApplicationError
from runtime_manager.permissions import SYSTEM_ACTOR
from tests.support.documents import PDF, build_image
from tests.support.mail import CUSTOMER, build_email

pytestmark = pytest.mark.django_db
FLOWED_CONTENT_TYPE = "text/plain; format=flowed"


def ingest_body(body, content_type="text/plain", subject="Quote", **headers):
    content = body if isinstance(body, bytes) else body.encode()
    return ingest_upload(
        SYSTEM_ACTOR, build_email(subject, "", Content_Type=content_type, **headers)[:-2] + content
    )[0]


def get_attachment_texts(mail):
    return {
        attachment["name"]: attachment["text"] or attachment["problem"]
        for attachment in mail.content.attachments
    }


@pytest.mark.parametrize(
    ("text", "encoding", "label"),
    [
        ("Grüße, 5 €", "cp1252", "iso-8859-1"),
        ("Grüße, 5 €", "cp1252", "utf-8"),
        ("Grüße, Jörg", "cp1252", ""),
        ("Grüße, 5 €", "utf-8", "us-ascii"),
        ("Grüße, 5 €", "utf-8", "x-unknown"),
        ("Grüße, 5 €", "utf-7", "utf-7"),
        ("見積もりをお願いします", "iso-2022-jp", "ISO-2022-JP"),
        ("請報價", "gbk", "gb2312"),
        ("견적 요청", "cp949", "ks_c_5601-1987"),
        ("Прошу счёт", "koi8-r", "koi8-r"),
    ],
)
def test_text_is_decoded_despite_a_wrong_charset_label(text, encoding, label):
    assert ingest_body(text.encode(encoding), f'text/plain; charset="{label}"').content.text == text


def test_uncertain_encoding_is_reported_to_the_model():
    text = format_mail_for_model(ingest_body(b"\xa312.50"), 1000)
    assert "The encoding is uncertain" in text
    assert "£12.50" in text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_raw_8_bit_header_is_decoded(encoding):
    headers = parse_headers("Subject: £12 für\r\n Jörg\r\n\r\n".encode(encoding))
    assert get_raw_header(headers, "Subject") == "£12 für Jörg"


def test_html_only_mail_is_converted_to_text_with_its_table():
    html = "<style>p{}</style><p>Gr&uuml;ße<img src='data:image/png;base64,{}'></p>"
    table = "<table><tr><td>HP-200</td><td>20</td></tr></table><script>x()</script>"
    mail = ingest_body(html.replace(",{}", "," + "A" * 3_000_000) + table, "text/html")
    assert mail.content.text.split() == ["Grüße", "HP-200", "20"]


@pytest.mark.parametrize(
    ("content_type", "body", "text"),
    [
        (FLOWED_CONTENT_TYPE, "On 04/02/2026 06:26 PM, Sales wrote:\n> 20 pieces? \nYes", "Yes"),
        (
            FLOWED_CONTENT_TYPE,
            "Twenty of \nthem.\n From Jo \n-- \nJo",
            "Twenty of them.\nFrom Jo\n--\nJo",
        ),
        ("", "Twenty,\rplease.", "Twenty,\nplease."),
        (f"{FLOWED_CONTENT_TYPE}; delsp=yes", "HP- \n200", "HP-200"),
        ("", "Ja.\n\nAm 02.04.2026 um 10:00 schrieb Sales <s@parts.example>:\n> 20?", "Ja."),
        ("", "On Mon, Apr 2, 2026, Sales wrote:\n> Size?\nM8\n> Count?\n20", "M8\n20"),
        (
            "",
            "Ja.\n\nVon: Sales\nGesendet: Montag, 2. April 2026\nAn: Jo\nBetreff: x\n\n20?",
            "Ja.",
        ),
        ("", "Seals for pressures\n> 10 bar\nplease.", "Seals for pressures\n> 10 bar\nplease."),
        ("", "From: Hamburg\nTo: Brest\n20 pallets", "From: Hamburg\nTo: Brest\n20 pallets"),
    ],
)
def test_quoted_text_is_separated_from_new_text(content_type, body, text):
    assert ingest_body(body, content_type).content.text == text


def test_forwarded_mail_keeps_its_full_text():
    body = "See below.\n\nFrom: Works <w@nordwerk.example>\nSent: Monday\nSubject: x\n\n20 HP-200"
    assert ingest_body(body, subject="WG: Bedarf").content.text == body


def test_attachments_have_text_or_a_problem_description():
    (workbook := openpyxl.Workbook()).active.append(["HP-200", 20, 18.5])
    workbook.save(buffer := io.BytesIO())
    inner, outer = EmailMessage(), EmailMessage()
    inner["Subject"], outer["From"] = "Bedarf", CUSTOMER
    inner.set_content("Ten more.")
    files = {"Bestellung ä.pdf": PDF, "a.xlsx": buffer.getvalue(), "cut.pdf": PDF[:60]}
    for name, content in (files | {"long.txt": b"x" * 200_001}).items():
        outer.add_attachment(content, "application", "octet-stream", filename=name)
    outer.add_attachment("Größe;Stück", "csv", "cp1252", filename="a.csv")
    outer.add_attachment(build_image(), "image", "png", filename="scan.png")
    inner.add_attachment("a,b", "csv", filename="inner.csv")
    outer.add_attachment(inner)
    mail = ingest_upload(SYSTEM_ACTOR, outer.as_bytes())[0]
    assert (mail.state, mail.content.text) == ("new", "")
    assert get_attachment_texts(mail) == {
        "Bestellung ä.pdf": "High tide\n",
        "a.xlsx": "# Sheet\nHP-200,20,18.5\n",
        "cut.pdf": "It is damaged, locked by a password, too large, "
        "or not a PDF, a .docx file or a spreadsheet.",
        "long.txt": "It has more than 200,000 characters of text.",
        "a.csv": "Größe;Stück\n",
        "scan.png": "It is an image.",
        "inner.csv": "a,b\n",
        "Forwarded mail": "From: \nDate: \nSubject: Bedarf\n\nTen more.",
    }


@pytest.mark.parametrize(
    ("sender", "address", "name"),
    [
        ("=?iso-8859-1?q?J=F6rg?=\r\n <Jo@Nordwerk.example>", CUSTOMER, "Jörg"),
        ("Müller, Jörg <jo@nordwerk.example>", CUSTOMER, "Jörg"),
        ("jo@nordwerk.example (Jo)", CUSTOMER, "Jo"),
        ('"boss@other.example" <jo@nordwerk.example>', CUSTOMER, "boss@other.example"),
        ("jo@nordwerk.example <jo@nordwerk.example>", CUSTOMER, CUSTOMER),
        ("Nordwerk [DE] <jo@nordwerk.example>", CUSTOMER, "Nordwerk [DE]"),
        ("boss@other.example <jo@nordwerk.example>", "", ""),
        ("jo@büro.example", "jo@xn--bro-hoa.example", ""),
        ("undisclosed:;", "", ""),
        pytest.param("(" * 5000, "", "", id="comments"),
    ],
)
def test_unusual_from_headers_are_parsed(sender, address, name):
    mail = ingest_body("Hello", From=sender)
    assert (mail.sender, mail.sender_name, bool(mail.doubt)) == (address, name, not address)


HEADER_FRAGMENTS = [
    "=?utf-8?q?a=0D=0ABcc:_x@y?=",
    "=?x?b?4?=",
    "=?utf-7?q?+2AA-?=",
    "=?utf-8?q?=3D=3F?=",
]
HEADER_FRAGMENTS += [
    *'<>@,;:"()\\ \0\x0b\x85\u2028ü*=',
    "\r\n ",
    "<a@b>",
    "jo@nordwerk.example",
    "name*=x''%ff",
]


@settings(max_examples=60)
@given(
    st.lists(
        st.lists(st.sampled_from(HEADER_FRAGMENTS), max_size=8).map("".join), min_size=5, max_size=5
    )
)
def test_arbitrary_headers_are_stored_and_produce_a_valid_reply(values):
    names = ["From", "Subject", "Message_ID", "References", "Content_Type"]
    mail = ingest_mail(build_email("", **dict(zip(names, values, strict=True))))[0]
    draft = Draft(mail=mail, recipient=mail.sender, message_id="<d@x>", current=Version(text="Hi"))
    reply_headers = parse_headers(
        build_reply_message(draft, Inbox(address="sales@parts.example")).as_bytes()
    )
    assert "Bcc" not in reply_headers
    assert (reply_headers["Message-ID"], reply_headers["MIME-Version"]) == ("<d@x>", "1.0")


def build_nested_multipart(depth):
    return "".join(
        f"--{level}\nContent-Type: multipart/mixed; boundary={level + 1}\n\n"
        for level in range(depth)
    )


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (lambda: build_nested_multipart(50_000), "It is nested more than 20 deep."),
        (lambda: "--0\n" + "Content-Type: message/rfc822\n\n" * 50_000, "nested more than 20"),
        (lambda: "--0\n\nx\n" * 300_000, "It has more than 300 parts."),
        (lambda: "\r" * 30_000_000, "It has more than 1,200,000 lines."),
    ],
)
def test_mail_over_a_structure_limit_fails_unparsed(body, reason):
    mail = ingest_body(body(), "multipart/mixed; boundary=0")
    assert (mail.state, mail.sender) == ("failed", CUSTOMER)
    assert reason in mail.reason


def test_oversized_content_reports_the_limit():
    table = f"<table><tr><td>{'x' * 50_000}</td><td>y</td></tr>{'<tr><td>a<td>b</tr>' * 2000}"
    assert get_attachment_texts(ingest_body(table, "text/html")) == {
        "The text": "It is HTML that cannot be laid out."
    }
    assert "The end of the text" in get_attachment_texts(ingest_body("word\n" * 50_000))
    assert get_attachment_texts(ingest_body("word " * 500_000)) == {"The text": "It has over 2 MB."}
    with pytest.raises(ApplicationError, match="A mail can have 40 MB"):
        ingest_body(b"x" * 40 * 2**20)
    with pytest.raises(ApplicationError, match="That is not a mail"):
        ingest_upload(SYSTEM_ACTOR, PDF)
