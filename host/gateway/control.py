"""Executes control actions on a gateway directory. The transport has already authorised them."""

from collections.abc import Callable
from contextlib import AbstractContextManager, closing

from ethotag.edge.errors import EthotagError
from ethotag.host.gateway.gateway import Gateway
from ethotag.host.gateway.protocol.control import (
    Acknowledge,
    ControlAction,
    ControlResponse,
    GetStatus,
    ReadResults,
    ResultBatch,
    Rollback,
)
from ethotag.host.gateway.results.store import FILE_NAME, ResultStore

StoreProvider = Callable[[], AbstractContextManager[ResultStore]]


def execute_action(
    gateway: Gateway, action: ControlAction, acquire_store: StoreProvider | None = None
) -> ControlResponse:
    """Return the response to `action`, with any failure in its `error`.

    The service passes `acquire_store` to share its connection. By default a new one is opened.
    """
    name = gateway.settings.name
    acquire_store = acquire_store or (lambda: closing(ResultStore(gateway.folder)))
    try:
        match action:
            case GetStatus():
                return ControlResponse(name, None, status=gateway.read_status())
            case Rollback():
                return ControlResponse(name, None, active_sha256=gateway.rollback().sha256)
            case ReadResults() if not (gateway.folder / FILE_NAME).exists():
                return ControlResponse(name, None, batch=ResultBatch([], 0))
            case ReadResults():
                with acquire_store() as store:
                    return ControlResponse(name, None, batch=_read_batch(store, action))
            case Acknowledge():
                with acquire_store() as store:
                    store.advance_cursor_to_result("acknowledged", action.last_id)
    except (EthotagError, OSError) as error:
        return ControlResponse(name, str(error))
    return ControlResponse(name, None)


def _read_batch(store: ResultStore, action: ReadResults) -> ResultBatch:
    number = store.find_number(action.after_id) if action.after_id else None
    if number is None:
        number = store.get_cursor("acknowledged") if action.unacknowledged_only else 0
    return ResultBatch(store.read_rows_after(number, action.max_rows), store.get_last_number())
