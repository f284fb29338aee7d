"""Ed25519 keys in OpenSSH formats, and message signing and verification."""

import base64
import hashlib
import os
from enum import StrEnum
from pathlib import Path
from typing import ClassVar

import msgspec
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from ethotag.edge.errors import ErrorCode, EthotagError, check_format_version
from ethotag.edge.system.atomic_write import write_bytes_atomically

FORMAT_VERSION = 1
MAX_MESSAGE_BYTES = 16_384
_MAX_KEY_BYTES = 16_384
_KEYGEN_REMEDY = "Make a key with `ethotag gateway keygen`"


class SigningContext(StrEnum):
    """The message type, as a signature covers it. Deployed gateways verify these values: never change one."""

    INSTALL_REQUEST = "Order"
    INSTALL_RESPONSE = "Reply"
    CONTROL_REQUEST = "ControlRequest"
    CONTROL_RESPONSE = "ControlResponse"


class SignableMessage(msgspec.Struct, frozen=True):
    """The base of messages that can be signed. Each subclass sets its own `signing_context`."""

    signing_context: ClassVar[SigningContext]


class _SignedEnvelope(msgspec.Struct, frozen=True):
    format_version: int
    body: str
    key: bytes
    signature: bytes


def make_key(path: str | os.PathLike[str]) -> Path:
    """Generate an Ed25519 key pair for signing models.

    Args:
        path: The private key file to create, with mode 0600.

    Returns:
        The path of the public key, which is `path` with ``.pub`` appended.

    Raises:
        EthotagError: Either file already exists.
    """
    path, key = Path(path), Ed25519PrivateKey.generate()
    public_path = path.with_name(f"{path.name}.pub")
    if path.exists() or public_path.exists():
        raise EthotagError(
            "the key file or its .pub file already exists",
            "Use the existing key, or choose another path",
            path,
            code=ErrorCode.OUTPUT_EXISTS,
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        formats = serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH
        file.write(key.private_bytes(*formats, serialization.NoEncryption()))
        file.flush()
        os.fsync(file.fileno())
    write_bytes_atomically(public_path, serialize_public_key(key.public_key()))
    return public_path


def read_private_key(path: Path, check_permissions: bool = True) -> Ed25519PrivateKey:
    """Read a private key. With `check_permissions`, reject one that other users can read, as ssh does."""
    if not path.is_file():
        raise EthotagError(
            "the signing key does not exist",
            f"{_KEYGEN_REMEDY}, or set `key`",
            path,
            code=ErrorCode.NOT_FOUND,
        )
    try:
        key = serialization.load_ssh_private_key(_read_key_bytes(path), None)
    except ValueError, TypeError, UnsupportedAlgorithm:
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise EthotagError(
            "this is not a private Ed25519 key without a passphrase",
            _KEYGEN_REMEDY,
            path,
            code=ErrorCode.UNSUPPORTED_FORMAT,
        )
    if check_permissions and os.name == "posix" and path.stat().st_mode & 0o077:
        raise EthotagError(
            "other users can read this private key",
            "Protect it with `chmod 600`",
            path,
            code=ErrorCode.PERMISSION_DENIED,
        )
    return key


def read_public_key(path: Path) -> Ed25519PublicKey:
    """Read an OpenSSH public key, which may start with a UTF-8 byte order mark."""
    content = _read_key_bytes(path)
    if b"PRIVATE KEY" in content:
        raise EthotagError(
            "expected a public key, but this is a private key, which must not be shared",
            "Give its .pub file",
            path,
            code=ErrorCode.INVALID_ARGUMENT,
        )
    try:
        key = serialization.load_ssh_public_key(content.removeprefix(b"\xef\xbb\xbf").strip())
    except ValueError, UnsupportedAlgorithm:
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise EthotagError(
            "this is not a public Ed25519 key",
            f"{_KEYGEN_REMEDY} and give its .pub file",
            path,
            code=ErrorCode.UNSUPPORTED_FORMAT,
        )
    return key


def _read_key_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_MAX_KEY_BYTES)


def serialize_public_key(key: Ed25519PublicKey) -> bytes:
    return key.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH) + b"\n"


def compute_fingerprint(key: Ed25519PublicKey) -> str:
    """Return the SHA-256 fingerprint of `key`, in the format of `ssh-keygen -l`."""
    digest = hashlib.sha256(base64.b64decode(serialize_public_key(key).split()[1])).digest()
    return "SHA256:" + base64.b64encode(digest).decode().rstrip("=")


def _build_signing_input(context: SigningContext, body: str) -> bytes:
    # Domain separation: the prefix makes the signature invalid for other message types and programs.
    return f"ethotag {context.value} {FORMAT_VERSION}\n{body}".encode()


def sign_message(message: SignableMessage, key: Ed25519PrivateKey) -> bytes:
    """Return a JSON envelope with `message`, the public key and the signature."""
    body = msgspec.json.encode(message).decode()
    signature = key.sign(_build_signing_input(message.signing_context, body))
    return msgspec.json.encode(
        _SignedEnvelope(FORMAT_VERSION, body, key.public_key().public_bytes_raw(), signature)
    )


def verify_message[T: SignableMessage](
    signed_message: bytes, message_type: type[T], max_bytes: int = MAX_MESSAGE_BYTES
) -> tuple[T, str]:
    """Return the verified message and its signer's fingerprint. The caller checks that it trusts the key."""
    if len(signed_message) > max_bytes:
        raise EthotagError(
            f"the message is not signed, or is over {max_bytes:,} bytes",
            code=ErrorCode.INVALID_SIGNATURE,
        )
    try:
        envelope = msgspec.json.decode(signed_message, type=_SignedEnvelope)
        key = Ed25519PublicKey.from_public_bytes(envelope.key)
    except ValueError, msgspec.MsgspecError, RecursionError:
        raise EthotagError(
            "the message is not signed", "Send it with `ethotag flash`", code=ErrorCode.INVALID_SIGNATURE
        ) from None
    check_format_version(envelope.format_version, FORMAT_VERSION)
    try:
        key.verify(envelope.signature, _build_signing_input(message_type.signing_context, envelope.body))
        return msgspec.json.decode(envelope.body, type=message_type), compute_fingerprint(key)
    except InvalidSignature:
        raise EthotagError(
            "the message does not match its signature, so it was altered", code=ErrorCode.INVALID_SIGNATURE
        ) from None
    except (ValueError, msgspec.MsgspecError, RecursionError) as error:
        raise EthotagError(
            f"the message is not valid: {str(error)[:200]}", code=ErrorCode.PROTOCOL_ERROR
        ) from None
