"""The requests of `gateway status`, `rollback` and `collect`, and their response."""

from typing import Annotated

import msgspec

from ethotag.edge.deployment.signing import SignableMessage, SigningContext
from ethotag.host.gateway.results.schema import ResultRow
from ethotag.host.gateway.status import GatewayStatus

MAX_BATCH_ROWS = 20_000
MAX_RESPONSE_BYTES = 16 << 20


class GetChallenge(msgspec.Struct, frozen=True, tag="get_challenge"):
    """Has no effect. The response carries a challenge for a state-changing action."""


class GetStatus(msgspec.Struct, frozen=True, tag="get_status"):
    pass


class ReadResults(msgspec.Struct, frozen=True, tag="read_results"):
    """Reads the results after `after_id`.

    If the gateway does not have that result, it starts at its oldest, or with `unacknowledged_only` at its
    oldest unacknowledged one.
    """

    after_id: str | None
    max_rows: Annotated[int, msgspec.Meta(ge=1, le=MAX_BATCH_ROWS)]
    unacknowledged_only: bool = False


class Acknowledge(msgspec.Struct, frozen=True, tag="acknowledge"):
    """Allows the gateway to prune the results up to and including `last_id`."""

    last_id: str


class Rollback(msgspec.Struct, frozen=True, tag="rollback"):
    pass


ControlAction = GetChallenge | GetStatus | ReadResults | Acknowledge | Rollback
STATE_CHANGING_ACTIONS = (Acknowledge, Rollback)


class ControlRequest(SignableMessage, frozen=True):
    signing_context = SigningContext.CONTROL_REQUEST

    target: str
    """A gateway name; over ssh, the gateway directory."""
    action: ControlAction
    nonce: str = ""
    """Makes the request's hash unique, so that a recorded response cannot answer a later request."""
    challenge: str = ""
    """A single-use token from the gateway. Over MQTT, a state-changing action requires one."""


class ResultBatch(msgspec.Struct, frozen=True):
    """Results in order. `last_number` is that of the gateway's newest result, or 0."""

    rows: list[ResultRow]
    last_number: int


class ControlResponse(SignableMessage, frozen=True, omit_defaults=True):
    signing_context = SigningContext.CONTROL_RESPONSE

    gateway: str
    error: str | None
    request_sha256: str = ""
    """The hash of the signed request, which binds this response to it."""
    challenge: str = ""
    status: GatewayStatus | None = None
    batch: ResultBatch | None = None
    active_sha256: str | None = None
    """The active model after a rollback."""
