"""The frame in which Mermaid draws diagrams.

Mermaid needs inline styles, and its input comes from the model. So it runs in a sandboxed frame
with no origin and no network, and the page shows the resulting SVG as an image.
"""

import base64
import hashlib

from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string
from django.utils.cache import patch_cache_control

from runtime_manager.runtime.browser_libraries import read_browser_library

CACHE_SECONDS = 86_400


def show_diagram_frame(request: HttpRequest) -> HttpResponse:
    # The script is inline, because a frame with no origin sends no cookie with its requests.
    script = read_browser_library("mermaid") + render_to_string("diagram-frame.js").encode()
    script = script.replace(b"</script", rb"<\/script").replace(b"<!--", rb"\x3C!--")
    digest = base64.b64encode(hashlib.sha256(script).digest()).decode()
    policy = (
        f"sandbox allow-scripts; default-src 'none'; script-src 'sha256-{digest}'; "
        "style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'; frame-ancestors 'self'"
    )
    response = HttpResponse(
        b"<!doctype html><title>Diagrams</title><body><script>%b</script>" % script,
        headers={"Content-Security-Policy": policy},
    )
    patch_cache_control(response, private=True, max_age=CACHE_SECONDS)
    return response
