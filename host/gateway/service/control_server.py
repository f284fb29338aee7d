"""Authorises and answers control requests that arrive over MQTT."""

import hashlib
import secrets
import time
from collections import deque
from concurrent.futures import Executor
from functools import partial

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec.structs import replace

from ethotag.edge.deployment.signing import MAX_MESSAGE_BYTES, sign_message, verify_message
from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.gateway.control import StoreProvider, execute_action
from ethotag.host.gateway.gateway import Gateway
from ethotag.host.gateway.protocol.control import (
    STATE_CHANGING_ACTIONS,
    ControlRequest,
    ControlResponse,
    GetChallenge,
    Rollback,
)
from ethotag.host.gateway.protocol.messages import format_topic
from ethotag.host.network.mqtt_client import MqttClient

_MAX_QUEUED_MESSAGES = 100
_MAX_CHALLENGES = 1000
_CHALLENGE_LIFETIME_S = 300.0


def check_signer(gateway: Gateway, signer: str) -> None:
    """Raise unless `gateway` trusts the key with the fingerprint `signer`."""
    if signer not in gateway.read_trusted_keys().values():
        raise EthotagError(
            f"the request is signed by a key that this gateway does not trust ({signer})",
            "Run `ethotag gateway trust` on it",
            code=ErrorCode.AUTHENTICATION_FAILED,
        )


class ControlServer:
    """A state-changing request consumes a random challenge that exists only in this process's memory.

    It therefore cannot be replayed, even after a restart, on a cloned card or with a wrong clock.
    """

    def __init__(
        self, gateway: Gateway, identity: Ed25519PrivateKey, acquire_store: StoreProvider, executor: Executor
    ) -> None:
        """Rollbacks run on `executor`, because their self-test can outlast the MQTT keepalive."""
        self._gateway, self._identity, self._name = gateway, identity, gateway.settings.name
        self._acquire_store, self._executor = acquire_store, executor
        self._requests: deque[bytes] = deque(maxlen=_MAX_QUEUED_MESSAGES)
        self._responses: deque[ControlResponse] = deque(maxlen=_MAX_QUEUED_MESSAGES)
        self._expiry_s_by_challenge: dict[str, float] = {}

    def enqueue_request(self, payload: bytes) -> None:
        signed_request = payload[: MAX_MESSAGE_BYTES + 1]
        if signed_request not in self._requests:  # A client retransmits on a slow link.
            self._requests.append(signed_request)

    def process_requests(self, connection: MqttClient) -> None:
        """Handle the queued requests, and publish the completed responses."""
        while self._requests:
            self._handle_request(self._requests.popleft())
        while self._responses:
            payload = self._sign_response(self._responses.popleft(), connection.max_payload_bytes)
            connection.publish(format_topic(self._name, "response"), payload)

    def _handle_request(self, signed_request: bytes) -> None:
        request_sha256 = hashlib.sha256(signed_request).hexdigest()
        try:
            request = self._authorize_request(signed_request)
        except EthotagError as error:
            self._responses.append(ControlResponse(self._name, str(error), request_sha256))
            return
        challenge = self._issue_challenge() if isinstance(request.action, GetChallenge) else ""
        execute = partial(self._execute_request, request, request_sha256, challenge)
        if isinstance(request.action, Rollback):
            self._executor.submit(execute)
        else:
            execute()

    def _execute_request(self, request: ControlRequest, request_sha256: str, challenge: str) -> None:
        response = execute_action(self._gateway, request.action, self._acquire_store)
        self._responses.append(replace(response, request_sha256=request_sha256, challenge=challenge))

    def _authorize_request(self, signed_request: bytes) -> ControlRequest:
        request, signer = verify_message(signed_request, ControlRequest)
        check_signer(self._gateway, signer)
        if request.target != self._name:
            raise EthotagError("the request is signed for another gateway", code=ErrorCode.REQUEST_REJECTED)
        if isinstance(request.action, STATE_CHANGING_ACTIONS):
            expiry_s = self._expiry_s_by_challenge.pop(request.challenge, None)
            if expiry_s is None or time.monotonic() > expiry_s:
                raise EthotagError(
                    "the request is a replay, or its challenge has expired",
                    "Run the command again",
                    code=ErrorCode.REQUEST_REJECTED,
                )
        return request

    def _issue_challenge(self) -> str:
        if len(self._expiry_s_by_challenge) >= _MAX_CHALLENGES:
            del self._expiry_s_by_challenge[next(iter(self._expiry_s_by_challenge))]
        challenge = secrets.token_hex(16)
        self._expiry_s_by_challenge[challenge] = time.monotonic() + _CHALLENGE_LIFETIME_S
        return challenge

    def _sign_response(self, response: ControlResponse, max_bytes: int) -> bytes:
        """Sign `response`, halving its batch until it fits in `max_bytes`."""
        while True:
            payload, batch = sign_message(response, self._identity), response.batch
            if len(payload) <= max_bytes or not batch or len(batch.rows) <= 1:
                return payload
            response = replace(response, batch=replace(batch, rows=batch.rows[: len(batch.rows) // 2]))
