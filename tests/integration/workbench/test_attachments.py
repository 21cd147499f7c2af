"""Attachment uploads: validation, and the content that the model receives."""

import base64
import io

from PIL import Image

from tests.support.channels import add_model
from tests.support.csv_sample import CSV_TEXT
from tests.support.documents import build_image


def upload_attachment(tab, name, content):
    headers = {"X-CSRFToken": tab.panel.csrf, "HX-Request": "true"}
    return tab.panel.http.post(
        f"{tab.path}attach/", files={"file": (name, content)}, headers=headers
    )


def test_attachments_are_validated_and_sent_to_the_model(panel, model, project):
    tab = panel.open_session(project, model=add_model(panel, model.url, "vision", images="True"))
    for content, reason in [
        (b"", "holds no text"),
        (bytes(range(256)), "is not a PDF, a Word file, a spreadsheet or text"),
        (build_image()[:60], "is damaged"),
        (b"x" * 200_001, "has more than 200,000 characters"),
        (b"x" * (25 * 2**20 + 1), "is larger than 25 MB"),
    ]:
        assert f"bad.bin {reason}" in upload_attachment(tab, "bad.bin", content).text
    files = {"wide.png": build_image((4000, 100)), "t.csv": CSV_TEXT.encode()}
    attachment_ids = [upload_attachment(tab, *file).json()["id"] for file in files.items()]
    assert "10 attachments" in tab.send("Many", attachments=list(range(11)))
    tab.run("Look", attachments=attachment_ids)
    assert "expired" in tab.send("Again", attachments=attachment_ids)
    assert "t.csv Look" in tab.text
    assert "Zürich" not in tab.text
    sent_content = model.requests[-1]["messages"][-1]["content"]
    assert sent_content[0]["text"] == f'Look\n\n<file name="t.csv">\n{CSV_TEXT}\n</file>'
    image = base64.b64decode(sent_content[1]["image_url"]["url"].partition(",")[2])
    assert Image.open(io.BytesIO(image)).size == (2000, 50)

    (user_entry,) = tab.query_rows("entry", "role = 'user'")
    assert panel.get(f"{tab.path}images/{user_entry['seq']}/0/").content == image
    copies = tab.post(f"messages/{user_entry['seq']}/edit").json()["attachments"]
    tab.run("Look closer", replaces=user_entry["seq"], attachments=[copy["id"] for copy in copies])
    edited_content = model.requests[-1]["messages"][-1]["content"]
    assert edited_content == [
        sent_content[0] | {"text": sent_content[0]["text"].replace("Look", "Look closer")},
        sent_content[1],
    ]
