"""Passphrase encryption of a stream.

The file is MAGIC, a 16-byte scrypt salt, and then AES-256-GCM chunks. A chunk's nonce is its index,
and only the last chunk is short, so truncation and reordering are detected.
"""

import secrets
from typing import BinaryIO
from unicodedata import normalize

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from runtime_manager.common.exceptions import InvalidInputError

MAGIC = b"Pilothouse backup 1\n"
CHUNK_BYTES, TAG_BYTES, SALT_BYTES = 2**20, 16, 16


def _derive_cipher(passphrase: str, salt: bytes) -> AESGCM:
    passphrase_bytes = normalize("NFKC", passphrase).encode()
    return AESGCM(Scrypt(salt, length=32, n=2**17, r=8, p=1).derive(passphrase_bytes))


class EncryptingWriter:
    def __init__(self, file: BinaryIO, passphrase: str) -> None:
        salt = secrets.token_bytes(SALT_BYTES)
        file.write(MAGIC + salt)
        self._file, self._cipher = file, _derive_cipher(passphrase, salt)
        self._buffer, self._chunk_index = bytearray(), 0

    def write(self, data: bytes) -> int:
        self._buffer += data
        while len(self._buffer) >= CHUNK_BYTES:
            self.write_chunk()
        return len(data)

    def write_chunk(self) -> None:
        """Encrypt and write one chunk. Call it after the last `write`, to end the stream."""
        chunk, nonce = bytes(self._buffer[:CHUNK_BYTES]), self._chunk_index.to_bytes(12)
        self._file.write(self._cipher.encrypt(nonce, chunk, MAGIC))
        del self._buffer[:CHUNK_BYTES]
        self._chunk_index += 1


class DecryptingReader:
    def __init__(self, file: BinaryIO, passphrase: str) -> None:
        if file.read(len(MAGIC)) != MAGIC:
            raise InvalidInputError(
                "unknown_backup_format",
                "That is not a backup that this version can read. Check the file's name.",
            )
        self._file, self._cipher = file, _derive_cipher(passphrase, file.read(SALT_BYTES))
        self._buffer, self._chunk_index, self._is_at_end = bytearray(), 0, False

    def read(self, size: int) -> bytes:
        while len(self._buffer) < size and not self._is_at_end:
            try:
                nonce = self._chunk_index.to_bytes(12)
                chunk = self._cipher.decrypt(nonce, self._file.read(CHUNK_BYTES + TAG_BYTES), MAGIC)
            except InvalidTag:
                if self._chunk_index:
                    raise InvalidInputError(
                        "backup_corrupt",
                        "The backup is damaged or cut short. Nothing was restored.",
                    ) from None
                raise InvalidInputError(
                    "backup_decryption_failed",
                    "The passphrase is wrong, or the backup is damaged or cut short. Nothing was "
                    "restored.",
                ) from None
            self._buffer += chunk
            self._chunk_index, self._is_at_end = self._chunk_index + 1, len(chunk) < CHUNK_BYTES
        data = bytes(self._buffer[:size])
        del self._buffer[:size]
        return data
