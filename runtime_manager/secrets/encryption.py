"""Encryption of secrets at rest, with a key that is stored outside the database."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cryptography.fernet import Fernet, InvalidToken, MultiFernet

from runtime_manager.common.atomic_files import get_or_create_secret_file, write_atomically
from runtime_manager.common.config import get_config


def _get_key_path() -> Path:
    return get_config().data_dir / "secrets" / "encryption.key"


def _generate_key() -> str:
    return Fernet.generate_key().decode()


def _load_keys() -> list[str]:
    """Return the keys, newest first. A corrupt key file is renamed and treated as missing."""
    try:
        keys = get_or_create_secret_file(_get_key_path(), _generate_key).split()
        MultiFernet([Fernet(key) for key in keys])
    except ValueError:
        _get_key_path().replace(_get_key_path().with_suffix(".damaged"))
        return _load_keys()
    return keys


def _build_cipher() -> MultiFernet:
    return MultiFernet([Fernet(key) for key in _load_keys()])


def encrypt_secret(secret: str) -> str:
    return _build_cipher().encrypt(secret.encode()).decode()


def decrypt_secret(ciphertext: str) -> str | None:
    """Return the plaintext, or None if its encryption key is lost."""
    try:
        return _build_cipher().decrypt(ciphertext).decode()
    except InvalidToken:
        return None


@contextmanager
def rotate_key() -> Iterator[None]:
    """Add a new primary key. Old keys are deleted after the block has re-encrypted all secrets."""
    new_key = _generate_key()
    write_atomically(_get_key_path(), "\n".join([new_key, *_load_keys()]).encode())
    yield
    write_atomically(_get_key_path(), new_key.encode())
