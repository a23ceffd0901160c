"""Encrypts what must be read back, but never from the database alone."""

import hashlib
import os
from collections.abc import Sequence

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from trainshed.domain.errors import Conflict

KEY_ID_BYTES = 8
_NONCE_BYTES = 12


class Keyring:
    """The first key seals, and any of them opens. A sealed value is: key id, nonce, AES-256-GCM."""

    def __init__(self, secrets: Sequence[str]) -> None:
        keys = [HKDF(SHA256(), 32, salt=None, info=b"trainshed").derive(each.encode()) for each in secrets]
        self._ciphers = {hashlib.sha256(key).digest()[:KEY_ID_BYTES]: AESGCM(key) for key in keys}
        self.key_ids = list(self._ciphers)

    def require_key(self) -> None:
        if not self.key_ids:
            raise Conflict(
                "This holds a credential, and there is no key to encrypt it with. The operator should give "
                "the API and every worker one TRAINSHED_SECRET_KEY, such as from `openssl rand -hex 32`.",
                code="no_secret_key",
            )

    def seal(self, text: str, place: str) -> bytes:
        """`place` says where it will be stored. Copied anywhere else, it does not open."""
        self.require_key()
        key_id, nonce = self.key_ids[0], os.urandom(_NONCE_BYTES)
        return key_id + nonce + self._ciphers[key_id].encrypt(nonce, text.encode(), place.encode())

    def open(self, sealed: bytes, place: str) -> str:
        key_id, rest = sealed[:KEY_ID_BYTES], sealed[KEY_ID_BYTES:]
        try:
            cipher = self._ciphers[key_id]
            return cipher.decrypt(rest[:_NONCE_BYTES], rest[_NONCE_BYTES:], place.encode()).decode()
        except (KeyError, InvalidTag):
            raise Conflict(
                f"No key in TRAINSHED_SECRET_KEY decrypts {place}. The API and every worker need the same "
                "keys. If one is lost, send the value again.",
                code="wrong_secret_key",
            ) from None
