"""A private certificate authority created with OpenSSL's defaults, which omit key usage."""

import ssl
import subprocess
from contextlib import closing

import pytest

from tests.support.model import Model

NEW_KEY_OPTIONS = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"


@pytest.mark.parametrize("setting", ["extra_ca", "SSL_CERT_FILE"])
def test_private_ca_is_trusted_only_for_the_signed_names(start_panel, project, tmp_path, setting):
    (tmp_path / "names").write_text("subjectAltName=IP:127.0.0.1")
    for arguments in (
        f"req -x509 {NEW_KEY_OPTIONS} -keyout ca.key -out ca.pem -subj /CN=Home",
        f"req {NEW_KEY_OPTIONS} -keyout server.key -out request -subj /CN=server",
        "x509 -req -in request -CA ca.pem -CAkey ca.key -set_serial 1 -extfile names -out server",
    ):
        subprocess.run(["openssl", *arguments.split()], cwd=tmp_path, check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server", tmp_path / "server.key")

    with closing(Model(context)) as model:
        panel = start_panel(**{setting: tmp_path / "ca.pem"}).add_channel(model.url, "own")
        panel.add_channel(model.url.replace("127.0.0.1", "localhost"), "misnamed")
        assert (
            "Trusted"
            in panel.open_session(project, model="own/alpha").run(model.add_script("Trusted")).text
        )
        assert len(model.requests) == 1
        assert (
            "is not trusted"
            in panel.open_session(project, model="misnamed/alpha").run("Hello").text
        )
