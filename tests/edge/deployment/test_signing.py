import os
import subprocess

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given
from hypothesis import strategies as st

from ethotag.edge.deployment.signing import (
    SignableMessage,
    SigningContext,
    compute_fingerprint,
    make_key,
    read_private_key,
    read_public_key,
    sign_message,
    verify_message,
)
from ethotag.edge.errors import ErrorCode, EthotagError

from ...errors import expect_error

KEY = Ed25519PrivateKey.from_private_bytes(bytes(range(32)))


class SampleRequest(SignableMessage):
    signing_context = SigningContext.INSTALL_REQUEST

    text: str


class SampleResponse(SampleRequest):
    signing_context = SigningContext.INSTALL_RESPONSE


def test_keys_and_fingerprints_match_openssh(program, tmp_path):
    public_path = make_key(tmp_path / "key")
    keygen = [program("ssh-keygen"), "-f"]
    assert subprocess.check_output([*keygen, tmp_path / "key", "-y"], timeout=60) == public_path.read_bytes()
    expected_fingerprint = subprocess.check_output(
        [*keygen, public_path, "-l"], text=True, timeout=60
    ).split()[1]
    assert verify_message(
        sign_message(SampleRequest("é"), read_private_key(tmp_path / "key")), SampleRequest
    ) == (SampleRequest("é"), expected_fingerprint)
    assert compute_fingerprint(read_public_key(public_path)) == expected_fingerprint


def test_private_key_misuse_raises(tmp_path):
    public_path, path = make_key(tmp_path / "key"), tmp_path / "key"
    with expect_error(ErrorCode.OUTPUT_EXISTS, path):
        make_key(path)
    with expect_error(ErrorCode.INVALID_ARGUMENT, path):
        read_public_key(path)
    with expect_error(ErrorCode.UNSUPPORTED_FORMAT, public_path):
        read_private_key(public_path)
    if os.name == "posix":
        assert path.stat().st_mode & 0o777 == 0o600
        path.chmod(0o644)
        with expect_error(ErrorCode.PERMISSION_DENIED, "chmod"):
            read_private_key(path)


def test_verify_message_other_context_raises():
    with expect_error(ErrorCode.INVALID_SIGNATURE):
        verify_message(sign_message(SampleRequest("a"), KEY), SampleResponse)


@given(st.integers(0, 200), st.integers(0, 9), st.binary(max_size=5))
def test_verify_message_after_any_edit_returns_original_or_raises(start, length, replacement):
    signed = sign_message(SampleRequest("install"), KEY)
    try:
        result = verify_message(signed[:start] + replacement + signed[start + length :], SampleRequest)
    except EthotagError:
        return
    assert result == (SampleRequest("install"), compute_fingerprint(KEY.public_key()))
