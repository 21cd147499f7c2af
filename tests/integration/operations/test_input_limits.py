"""Oversized input is rejected under a memory cap that is too low to buffer it."""

import http.client
import io
import json

import pytest
from PIL import Image
from websockets.exceptions import ConnectionClosed

from tests.support.accounts import PASSWORD, attempt_sign_in
from tests.support.api import create_session
from tests.support.memory import MB, MEMORY_ALLOWANCE_BYTES, cap_memory
from tests.support.profiles import load_profile
from tests.support.waiting import wait_until

MEMORY_CAP_COMMAND = ["prlimit", f"--data={2 * MEMORY_ALLOWANCE_BYTES}"]


@pytest.fixture
def capped_api(panel):
    cap_memory(panel)
    with panel.open_api_client() as api:
        yield api


def post_sign_in(panel, headers, chunks):
    connection = http.client.HTTPConnection("127.0.0.1", panel.port, timeout=60)
    connection.request("POST", "/sign-in/", chunks, headers)
    response = connection.getresponse()
    return response.status, json.load(response)["error"]["message"]


@pytest.mark.parametrize(
    ("headers", "megabytes"), [({"Content-Length": 2**40}, 0), ({}, 300)], ids=["stated", "chunked"]
)
def test_oversized_request_is_rejected_before_authentication(panel, capped_api, headers, megabytes):
    status, message = post_sign_in(panel, headers, (b"x" * MB for _ in range(megabytes)))
    assert (status, message.partition(".")[0]) == (413, "A request can have 64 MB")
    assert panel.get("/healthz").is_success


def build_oversized_image():
    Image.new("1", (9000, 9000)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def build_prompt_body(text, **fields):
    return json.dumps({"id": "one", "text": text, **fields})


@pytest.mark.parametrize(
    ("path", "build_body", "expected_text"),
    [
        ("{}/prompts", lambda: build_prompt_body("x" * 200_001), "200,000 characters"),
        ("{}/prompts", lambda: build_prompt_body("x" * 60 * MB), "too large"),
        ("{}/prompts", lambda: build_prompt_body("x", attachments=[1] * 11), "10 attachments"),
        ("{}/prompts", lambda: "[" * MB, "JSON"),
        ("{}/attachments?name=a", lambda: b"x" * 60 * MB, "larger than 25 MB"),
        ("{}/attachments?name=a", lambda: b"x" * 20 * MB, "200,000 characters"),
        ("{}/attachments?name=a", build_oversized_image, "64 megapixels"),
        ("/inbox/messages", lambda: b"From: a@example.com\n\n" + b"x" * 60 * MB, "40 MB"),
    ],
)
def test_api_error_names_the_limit(capped_api, project, path, build_body, expected_text):
    session = create_session(capped_api, project)
    response = capped_api.post(path.format(session), content=build_body())
    assert response.is_client_error
    assert expected_text in response.json()["error"]["message"]
    assert capped_api.get(f"{session}/messages").json()["items"] == []


MULTIPART_HEADER = b"Content-Type: multipart/mixed; boundary=%d\n\n--%d\n"


@pytest.mark.parametrize(
    ("build_body", "expected_text"),
    [
        (lambda: b"\n" * 30 * MB, "1,200,000 lines"),
        (lambda: MULTIPART_HEADER % (0, 0) + b"\nx\n--0\n" * 300_000, "300 parts"),
        (lambda: b"".join(MULTIPART_HEADER % (n, n) for n in range(100)), "deep"),
    ],
    ids=["lines", "parts", "depth"],
)
def test_mail_over_a_limit_is_stored_unparsed(capped_api, build_body, expected_text):
    response = capped_api.post("/inbox/messages", content=b"From: a@example.com\n" + build_body())
    assert (response.status_code, expected_text in response.text) == (201, True), response.text


def test_search_rule_and_channel_errors_name_the_limit(panel, capped_api, model, project):
    assert "500 characters" in capped_api.get("/sessions", params={"q": "x" * 501}).text
    assert (
        "at most 1000"
        in panel.save_channel(model.url, "many", model_ids=" ".join(map(str, range(1001)))).text
    )
    assert "one line of plain" in panel.save_channel(model.url, "long", key="x" * MB).text
    rules_url = f"/projects/{panel.open_session(project).session_row['project_id']}/rules/"
    assert "1,000 characters" in panel.post(rules_url, rule="deny read", pattern="x" * MB).text
    responses = [panel.post(rules_url, rule="deny read", pattern=f"a{n}") for n in range(501)]
    assert responses[499].is_success and "500 rules" in responses[500].text


def test_oversized_password_attempts_are_throttled(panel, capped_api):
    panel.post("/password/", new_password1=PASSWORD, new_password2=PASSWORD)
    assert [attempt_sign_in(panel, "x" * MB) for _ in range(5)][-1] == 429


def test_profile_errors_name_the_limit(panel, capped_api, tmp_path):
    (directory := tmp_path / "large").mkdir()
    (directory / "profile.toml").write_text('instructions = ["layer.md"]')
    (directory / "layer.md").write_text("x" * 100_001)
    assert "100,000 characters" in load_profile(panel, directory)
    tool = '[commands.a]\nrun = ["true"]\ndescription = "a"\nread = ["a"]\nsecrets = ["A"]'
    (directory / "profile.toml").write_text(tool)
    load_profile(panel, directory)
    result = panel.run_cli(
        "profile",
        "secret",
        "large",
        "A",
        input="x" * MB,
        check=False,
        command_prefix=MEMORY_CAP_COMMAND,
    )
    assert "20,000 characters" in result.stderr
    with (directory / "huge").open("wb") as file:
        file.truncate(2**32)
    assert "200 MB" in load_profile(panel, directory)


def test_oversized_message_closes_only_its_own_websocket(panel, capped_api, project):
    tab = panel.open_session(project)
    other_tab = panel.open_tab(tab.id)
    with pytest.raises(ConnectionClosed):
        wait_until(lambda: tab.socket.send("x" * 30 * MB))
    assert "The message is empty" in other_tab.send("")


@pytest.mark.parametrize(
    ("size", "expected_text"), [(2**30 + 1, "can have 1 GB"), (2**30, "over 128 MB")]
)
def test_oversized_history_is_not_imported(panel, tmp_path, size, expected_text):
    with (path := tmp_path / "huge.jsonl").open("wb") as file:
        file.write(b'{"type": "session"}\n')
        file.truncate(size)
    result = panel.run_cli("import", path, check=False, command_prefix=MEMORY_CAP_COMMAND)
    assert (result.returncode, expected_text in result.stdout + result.stderr) == (1, True)
