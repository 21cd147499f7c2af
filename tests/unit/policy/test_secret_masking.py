"""Which values are found, masked and restored."""

import base64
import json
import os
import random
import shutil
from urllib.parse import quote

import pytest

from runtime_manager.common.exceptions import ToolDeniedError
from tests.support.secret_samples import PRIVATE_KEY, SECRET_FILES
from workbench.policy import file_finder
from workbench.policy.file_finder import FileFinder
from workbench.policy.secret_detection import find_secrets_in_file
from workbench.policy.secret_files import is_secret_path
from workbench.policy.secret_index import SecretIndex
from workbench.policy.secret_masker import PLACEHOLDER_PATTERN, SecretMasker
from workbench.shell.output_buffer import MAX_LIVE_BYTES, MAX_MODEL_BYTES, OutputBuffer

VALUE = 'q7/Zx+9"Lm=4Tk2Vb8Rw'


def build_masker(content, path=".env"):
    return SecretMasker(find_secrets_in_file(path, content.encode()))


def mask_text(masker, text, **options):
    return PLACEHOLDER_PATTERN.sub("*", masker.mask_text(text, **options))


@pytest.mark.parametrize("path", SECRET_FILES)
@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_secret_file_is_masked_and_restored(path, encoding, newline):
    text = SECRET_FILES[path].replace("\n", newline)
    masker = SecretMasker(find_secrets_in_file(path, text.encode(encoding)))
    masked_text = masker.mask_text(text)
    assert is_secret_path(path) and "CANARY" not in masked_text
    assert masked_text.count("\n") == text.count("\n")
    assert masker.restore_values(masked_text, text) == text


@pytest.mark.parametrize(
    "path",
    [".env.example", "secrets.example.yml", "id_rsa.pub", "src/secrets.py", "secrets/store.py"],
)
def test_source_and_example_files_are_not_secret(path):
    assert not is_secret_path(path)


def test_ordinary_values_are_not_masked():
    files = SECRET_FILES | {"a.env": "DB_PASSWORD=postgres\nSECRET_KEY=secret_key\nUSE_AUTH=true"}
    secrets = [s for path, text in files.items() for s in find_secrets_in_file(path, text.encode())]
    source = (
        "production localhost true 3000 postgres us-east-1 /etc/ssl/app.key secret_key\npostgres\n"
        "https://auth.example.com/login https://registry.example.com/ USE_AUTH=true admin string\n"
        "-----END PRIVATE KEY-----\n"
        'service_account __token__ postgres://user:password@localhost "-----BEGIN PRIVATE KEY-----"'
    )
    assert SecretMasker(secrets).mask_text(source) == source


@pytest.mark.parametrize(
    ("path", "content", "text", "expected"),
    [
        (".env", "DB_PASSWORD=hunter2", "is hunter2, not hunter22", "is *, not hunter22"),
        (".env", "DB_PASSWORD=tiger", ".env:1:DB_PASSWORD=tiger", ".env:1:DB_PASSWORD=*"),
        (".env", "DB_PASSWORD=tiger", "{'DB_PASSWORD': 'tiger'}", "{'DB_PASSWORD': '*'}"),
        (".env", "DB_PASSWORD=tiger", "a tiger\ntiger\n", "a tiger\n*\n"),
        (".env", "URL=redis://me:redis@db", "redis://me:redis@db", "redis://me:*@db"),
        (".pgpass", "db:1:app:me:app", "db:1:app:me:app", "db:1:app:me:*"),
        (".netrc", "login me\npassword me", "login me\npassword me", "login me\npassword *"),
        (".env", "DB=Server=db;Password=x9y8z7w6;", "Password=x9y8z7w6;", "Password=*;"),
    ],
)
def test_short_password_is_masked_in_its_context(path, content, text, expected):
    assert mask_text(build_masker(content, path), text) == expected


def test_encoded_value_is_masked():
    masker, data = build_masker(f"TOKEN='{VALUE}'"), VALUE.encode()
    for text in (quote(VALUE, safe=""), json.dumps(VALUE)[1:-1], base64.b64encode(data).decode()):
        assert mask_text(masker, text) == "*"
    for prefix in (b"u:", b"me:", b"you:"):
        assert len(mask_text(masker, base64.b64encode(prefix + data + b"\n").decode())) <= 12


def test_private_key_is_masked_without_its_file():
    numbered = "".join(f"a:{n}: {line}\n" for n, line in enumerate(PRIVATE_KEY.splitlines()))
    for text in (PRIVATE_KEY, json.dumps(PRIVATE_KEY), numbered):
        assert "CANARY" not in SecretMasker().mask_text(text)


def test_value_that_is_cut_at_its_end_is_masked():
    masker = build_masker(f"TOKEN='{VALUE}'")
    for length in range(4, len(VALUE)):
        assert mask_text(masker, f"a {VALUE[:length]}", is_incomplete=True) == "a *"
        assert mask_text(masker, f"{VALUE[:length]}... [truncated]") == "*... [truncated]"


@pytest.mark.parametrize("max_bytes", [MAX_LIVE_BYTES, MAX_MODEL_BYTES])
@pytest.mark.parametrize("padding", [" ", "\n" + " " * 99])
def test_value_that_is_cut_by_the_output_buffer_is_masked(max_bytes, padding):
    read_fd, write_fd = os.pipe()
    buffer = OutputBuffer(read_fd)
    for chunk in (VALUE[:9], VALUE[9:], (padding * max_bytes)[: max_bytes - 10]):
        os.write(write_fd, chunk.encode())
        buffer.read()
    os.close(read_fd)
    os.close(write_fd)
    text = buffer.get_live_text() + buffer.get_model_text()
    assert VALUE[-4:] not in build_masker(f"TOKEN='{VALUE}'").mask_text(text)


def test_placeholder_is_stable_and_is_restored_only_in_a_file_with_its_value():
    masker = build_masker(f"TOKEN='{VALUE}'")
    placeholder = masker.mask_text(VALUE)
    assert placeholder.startswith("[secret:TOKEN:")
    assert build_masker(f"A_KEY=other-1\nTOKEN='{VALUE}'").mask_text(VALUE) == placeholder
    assert build_masker("TOKEN=other-1").mask_text("other-1") != placeholder
    assert masker.restore_values(placeholder, f"text about {placeholder}") == placeholder
    with pytest.raises(ToolDeniedError, match="does not contain"):
        masker.restore_values(placeholder, "TOKEN=rotated-2")


def test_index_keeps_old_values_and_follows_no_link_out_of_the_project(project, tmp_path):
    index = SecretIndex(project)
    (tmp_path / "outside").write_text("TOKEN=outside-1")
    (project / "link.env").symlink_to(tmp_path / "outside")
    for value in ("first-1", "other-2"):
        (project / ".env").write_text(f"TOKEN={value}")
        index.refresh()
    (project / ".env").unlink()
    index.refresh()
    assert mask_text(index.get_masker(), "first-1 other-2 outside-1") == "* * outside-1"
    index.refresh([tmp_path])
    assert mask_text(index.get_masker(("/.env",)), "first-1 outside-1") == "first-1 *"


@pytest.mark.parametrize("min_watched_directories", [0, 5, 10**6])
def test_file_finder_agrees_with_a_full_walk(project, monkeypatch, min_watched_directories):
    monkeypatch.setattr(file_finder, "MIN_WATCHED_DIRECTORIES", min_watched_directories)
    finder, rng = FileFinder(str(project), is_secret_path), random.Random(1)
    for _ in range(1000):
        source, target = (project.joinpath(*rng.choices("abc", k=rng.randint(1, 3))) for _ in "st")
        match rng.choice(["create", "create", "remove", "rename"]):
            case "create":
                source.mkdir(parents=True, exist_ok=True)
                (source / ".env").touch()
            case "remove":
                shutil.rmtree(source, ignore_errors=True)
            case _ if source.exists() and not (target.exists() or source in target.parents):
                os.renames(source, target)
        if rng.random() < 0.3:
            expected = [str(path.relative_to(project)) for path in project.rglob(".env")]
            assert sorted(finder.list_files()) == sorted(expected)
