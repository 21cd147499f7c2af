"""Sample documents and images for attachments."""

import io
import zipfile

from PIL import Image

PDF = b"""%PDF-1.4
1 0 obj <</Type/Catalog/Pages 2 0 R>> endobj
2 0 obj <</Type/Pages/Kids[3 0 R]/Count 1>> endobj
3 0 obj <</Type/Page/Parent 2 0 R/MediaBox[0 0 200 200]/Contents 4 0 R
/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>>> endobj
4 0 obj <</Length 37>> stream
BT /F 12 Tf 9 99 Td (High tide) Tj ET
endstream endobj
trailer <</Root 1 0 R>>"""


def build_archive(parts):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def build_image(size=(40, 20)):
    Image.new("RGB", size, "teal").save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()
