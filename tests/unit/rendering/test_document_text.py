"""Text extraction from attached documents."""

import pytest

from runtime_manager.common.exceptions import ApplicationError
from tests.support.csv_sample import CSV_TEXT
from tests.support.documents import PDF, build_archive
from workbench.documents.decoding import ENCODING_NAMES, DecodedText, decode_text
from workbench.documents.extraction import Document, extract_document


def build_workbook():
    parts = {
        "_rels/.rels": '<Relationships><Relationship Id="w" Target="xl/workbook.xml" Type="http://'
        'schemas.openxmlformats.org/officeDocument/2006/relationships/officeDocument"/>'
        "</Relationships>",
        "xl/workbook.xml": '<workbook xmlns:r="r"><sheets><sheet name="Tides" r:id="s"/></sheets>'
        "</workbook>",
        "xl/_rels/workbook.xml.rels": '<Relationships><Relationship Id="s" Type="http://schemas.'
        'openxmlformats.org/officeDocument/2006/relationships/worksheet" '
        'Target="worksheets/1.xml"/></Relationships>',
        "xl/worksheets/1.xml": '<worksheet><sheetData><row r="1"><c r="A1" t="inlineStr"><is>'
        '<t>Brest, quay</t></is></c><c r="B1"><v>12</v></c></row></sheetData></worksheet>',
    }
    return build_archive(parts)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((CSV_TEXT, encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "cp1252")),
        (CSV_TEXT.replace("José Müller", "Gala 👨‍🔧 ✅"), "utf-8"),
        ('MAGIC = b"%PDF-"\n', "utf-8"),
        ("\x1b[31m✗\x1b[0m \x1b[1mfailed\x1b[0m\n", "utf-8"),
    ],
)
def test_text_is_decoded_from_its_encoding(text, encoding):
    assert extract_document(text.replace("\n", "\r\n").encode(encoding)).text == text


def test_pdf_and_workbook_text_is_extracted():
    assert extract_document(PDF).text == "High tide\n"
    assert extract_document(build_workbook()).text == '# Tides\n"Brest, quay",12\n'
    with pytest.raises(ApplicationError, match="damaged"):
        extract_document(build_workbook()[:200])


def test_short_windows_1252_text_is_decoded():
    assert extract_document("Müller;Köln;12,50 €".encode("cp1252")).text == "Müller;Köln;12,50 €"


@pytest.mark.parametrize("line_count", [0, 19_000])
def test_uncertain_encoding_has_a_warning_and_previews(line_count):
    document = extract_document(b"widget,12\n" * line_count + b"\xa312.50")
    assert "encoding is uncertain" in document.warnings[0]
    assert "£12.50" in [choice.preview for choice in document.encoding_previews]
    assert document.text.endswith(document.encoding_previews[0].preview)


@pytest.mark.parametrize(
    ("content", "charset", "expected"),
    [
        (b"\xa312.50", "Windows-1252", "£12.50"),
        (b"\xa312.50", "iso-8859-2", "Ł12.50"),
        (b"\xc2\xa3", "latin1", "Â£"),
        (b"\xef\xbb\xbf\xc2\xa3", "latin1", "£"),
        ("£".encode("utf-16"), "utf-16", "£"),
        (b"\xfe\xff\0\xa3", "utf-16", "£"),
        (b"\xc2\xa3", "zlib", "£"),
    ],
)
def test_declared_charset_wins_over_detection(content, charset, expected):
    assert extract_document(content, charset) == Document(expected)


@pytest.mark.parametrize(("codec", "name"), ENCODING_NAMES.items())
def test_each_offered_encoding_can_be_chosen(codec, name):
    text = "äЖ日กאعλ".encode(codec, "ignore").decode(codec)
    assert decode_text(text.encode(codec), name) == DecodedText(text, name)


def test_truncated_utf8_is_not_mistaken_for_another_encoding():
    decoded = decode_text(("a" * 100 + "üü").encode()[:-1], is_truncated=True)
    assert decoded == DecodedText("a" * 100 + "ü", "UTF-8")


@pytest.mark.parametrize("text", ["Größe ändern für 12 €\n", "ご注文ありがとうございます。\n" * 20])
def test_one_invalid_byte_does_not_garble_utf8(text):
    content, expected = text.encode() + b"M\xfcller", f"{text}Müller"
    assert extract_document(content, "utf-8", is_strict=True) == Document(expected)
    document = extract_document(content)
    assert (document.text, document.encoding_previews[0].encoding) == (expected, "UTF-8")


def build_word_part(tag, content):
    namespace = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
    return f'<w:{tag} xmlns:w="{namespace}">{content}</w:{tag}>'


def test_word_file_has_its_visible_text():
    def build_run(text, properties=""):
        return f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'

    cells = "".join(f"<w:tc><w:p>{build_run(text)}</w:p></w:tc>" for text in ("HP-200", "20 €"))
    body = (
        f"<w:body><w:p>{build_run('Größe ')}{build_run('CANARY', '<w:vanish/>')}"
        f"<w:del><w:r><w:delText>M6</w:delText></w:r></w:del><w:ins>{build_run('M8 ')}</w:ins>"
        f"{build_run('M10', '<w:strike/>')}</w:p><w:tbl><w:tr>{cells}</w:tr></w:tbl></w:body>"
    )
    parts = {
        "word/document.xml": build_word_part("document", body),
        "word/header1.xml": build_word_part("hdr", f"<w:p>{build_run('Order 7')}</w:p>"),
    }
    document = extract_document(build_archive(parts))
    assert " ".join(document.text.split()) == "Order 7 Größe M8 ~~M10~~ | HP-200 | 20 € |"
    assert document.warnings == ["Hidden text is left out."]


def extract_word_body(body):
    xml = build_word_part("document", f"<w:body>{body}</w:body>")
    return extract_document(build_archive({"word/document.xml": xml}))


def test_word_table_keeps_its_columns_around_merged_cells():
    def build_cell(*texts, properties=""):
        paragraphs = "".join(f"<w:p><w:r><w:t>{text}</w:t></w:r></w:p>" for text in texts)
        return f"<w:tc><w:tcPr>{properties}</w:tcPr>{paragraphs}</w:tc>"

    rows = [
        [build_cell("Region"), build_cell("Item"), build_cell("Count")],
        [
            build_cell("North", properties='<w:vMerge w:val="restart"/>'),
            build_cell("Bolt", "a|b"),
            build_cell("5"),
        ],
        [build_cell("", properties="<w:vMerge/>"), build_cell(""), build_cell("7")],
        [build_cell("Total", properties='<w:gridSpan w:val="2"/>'), build_cell("12")],
    ]
    table = "".join(f"<w:tr>{''.join(cells)}</w:tr>" for cells in rows)
    assert extract_word_body(f"<w:tbl>{table}</w:tbl>").text.strip().splitlines() == [
        "| Region | Item | Count |",
        r"| North | Bolt<br>a\|b | 5 |",
        "| North | | 7 |",
        "| Total | | 12 |",
    ]


def test_word_exponents_are_marked_and_omissions_are_reported():
    document = extract_word_body(
        '<w:p><w:r><w:t>10</w:t></w:r><w:r><w:rPr><w:vertAlign w:val="superscript"/></w:rPr>'
        '<w:t>6</w:t></w:r><w:commentRangeStart w:id="0"/><m:oMath xmlns:m="m"/></w:p>'
    )
    assert document.text.strip() == "10^{6}"
    assert document.warnings == ["Comments are left out.", "Equations are left out."]


@pytest.mark.parametrize("part_name", ["word/document.xml", "content.xml"])
def test_entity_expansion_is_rejected(part_name):
    entities = "".join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(10))
    xml = f'<!DOCTYPE a [<!ENTITY e0 "text">{entities}]><a>&e10;</a>'
    with pytest.raises(ApplicationError, match="too large"):
        extract_document(build_archive({part_name: xml}))
