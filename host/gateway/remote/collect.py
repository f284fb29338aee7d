"""Collects results from gateways exactly once, and acknowledges them when they are on disk."""

from collections import Counter
from contextlib import ExitStack, closing
from itertools import pairwise
from pathlib import Path

import msgspec

from ethotag.edge.errors import EthotagError
from ethotag.host.gateway.protocol.control import Acknowledge, ControlResponse, ReadResults
from ethotag.host.gateway.remote.channel import Channel, create_channels
from ethotag.host.gateway.remote.journal import CollectionJournal
from ethotag.host.gateway.results.selection import RowKind
from ethotag.host.gateway.results.sqlite_errors import translate_sqlite_errors
from ethotag.host.jobs.diagnostics import emit_warning
from ethotag.host.network.access import Access
from ethotag.host.network.urls import PathArgument, Targets


class CollectionOutcome(msgspec.Struct):
    """The result of a collection for one gateway.

    `new_windows` and `new_totals` count the rows added, and `missing_results` those that the gateway no
    longer has. `error` is None if the collector caught up and the gateway accepted the acknowledgement.
    """

    target: str
    gateway: str | None = None
    new_windows: int = 0
    new_totals: int = 0
    missing_results: int = 0
    error: str | None = None
    note: str = ""


class Collection(msgspec.Struct, frozen=True):
    """The result of `collect_results`.

    `windows` and `totals` count all rows collected so far. `files` has the path of each of those two kinds
    that has a file.
    """

    windows: int
    totals: int
    files: dict[RowKind, str]
    gateways: list[CollectionOutcome]


def collect_results(
    targets: Targets,
    output: PathArgument,
    *,
    new: bool = False,
    details: bool = False,
    key: PathArgument | None = None,
    access: Access | None = None,
    wait_s: float = 30,
    ssh_config: PathArgument | None = None,
    remote_ethotag: str = "ethotag",
) -> Collection:
    """Add the gateways' results to `output`, each exactly once, and allow the gateways to prune them.

    Args:
        targets: Gateway directories, ``ssh://host/path`` URLs or ``mqtt[s]://broker/name`` URLs.
        output: A ``.csv`` or ``.parquet`` file with the columns of `predict`, or a table of totals if
            the first results are all of ``beacon:`` or ``lorawan:`` collars. The other kind goes in a second
            file, with ``-totals`` or ``-windows`` appended to the stem. A later call with the same path
            resumes from the journal, which is `output` with ``.sqlite`` appended.
        new: Start a new `output` after the results that were acknowledged before. Later calls with that
            `output` also skip them.
        details: Add the columns ``gateway``, ``id``, ``device`` and ``model``. Results of several models
            always get ``model``.
        key: The private key that signs MQTT requests, by default that of ``ethotag gateway keygen``.
        access: The broker credentials.
        wait_s: The timeout for an MQTT response.
        ssh_config: An alternative ssh configuration file.
        remote_ethotag: The name or path of ethotag on an ssh target.

    Returns:
        The row counts, and an outcome for each gateway. One gateway's failure does not affect the others.

    Raises:
        EthotagError: A target is malformed, the key cannot be read, or `output` is another file or is in use.
    """
    channels = create_channels(targets, key, access, wait_s, ssh_config, remote_ethotag)
    with ExitStack() as stack:
        journal = stack.enter_context(closing(CollectionJournal(Path(output))))
        stack.enter_context(translate_sqlite_errors(journal.path))
        new = journal.resolve_new_setting(new)
        collectors = [
            _TargetCollector(stack.enter_context(closing(channel)), journal, new) for channel in channels
        ]
        for collector in collectors:
            collector.fetch_results()
        outcomes = [outcome for collector in collectors for outcome in collector.outcomes.values()]
        has_output = journal.count_rows() or not all(outcome.error for outcome in outcomes)
        files = journal.write_outputs(details) if has_output else {}
        for collector in collectors:
            collector.acknowledge_results()
        for animal in journal.find_shared_animals():
            message = f"several gateways have an animal named {animal!r}, which `report` treats as one animal"
            emit_warning("animal_on_several_gateways", message, output)
    row_counts = Counter({kind: file.row_count for kind, file in files.items()})
    paths = {kind: str(file.path) for kind, file in files.items()}
    return Collection(row_counts["windows"], row_counts["totals"], paths, outcomes)


class _TargetCollector:
    """Requests each batch by the id of the previous one's last result, so a lost message leaves no gap."""

    def __init__(self, channel: Channel, journal: CollectionJournal, unacknowledged_only: bool) -> None:
        self.outcomes: dict[str, CollectionOutcome] = {}
        self._channel, self._journal, self._unacknowledged_only = channel, journal, unacknowledged_only
        self._last_ids = journal.read_cursors(channel.target)
        self._final_numbers: dict[str, int] = {}

    def fetch_results(self) -> None:
        """Read batches into the journal until every gateway has caught up or failed."""
        channel, active_addresses = self._channel, []
        while True:
            try:
                addresses = channel.find_addresses(self._last_ids)  # Members may connect meanwhile.
            except EthotagError as error:
                self.outcomes[channel.target] = CollectionOutcome(channel.target, error=str(error))
                return
            for address in addresses:
                if address not in self.outcomes:
                    self.outcomes[address] = CollectionOutcome(channel.target)
                    active_addresses.append(address)
            if not active_addresses:
                return
            actions = {
                address: ReadResults(
                    self._last_ids.get(address),
                    channel.batch_rows,
                    self._unacknowledged_only and address not in self._last_ids,
                )
                for address in active_addresses
            }
            responses = channel.exchange_requests(actions)
            active_addresses = [
                address for address in actions if self._store_batch(address, responses[address])
            ]

    def _store_batch(self, address: str, response: ControlResponse) -> bool:
        """Store the batch in `response`, and return whether the gateway has more results."""
        outcome, batch = self.outcomes[address], response.batch
        outcome.gateway = response.gateway or outcome.gateway
        outcome.error, outcome.note = response.error, self._channel.get_note(address)
        if not batch or not batch.rows:
            return False
        rows, last_id = batch.rows, self._last_ids.get(address)
        missing_count = sum(after.number - before.number - 1 for before, after in pairwise(rows))
        is_contiguous = last_id is not None and last_id.endswith(f"-{rows[0].number - 1}")
        if not is_contiguous and (last_id or not self._unacknowledged_only):
            previous_number = self._journal.find_previous_number(response.gateway, rows[0].number)
            missing_count += rows[0].number - previous_number - 1
        if missing_count:
            outcome.missing_results += missing_count
            message = (
                f"{response.gateway} has pruned {missing_count:,} results that this file lacks. "
                "They were exported, or collected into another file."
            )
            emit_warning("results_pruned", message)
        window_count, total_count = self._journal.add_rows(
            self._channel.target, address, response.gateway, rows
        )
        outcome.new_windows += window_count
        outcome.new_totals += total_count
        self._last_ids[address] = rows[-1].id
        # Stop at the newest result of the first response, because a running gateway keeps adding results.
        return rows[-1].number < self._final_numbers.setdefault(address, batch.last_number)

    def acknowledge_results(self) -> None:
        actions = {
            address: Acknowledge(self._last_ids[address])
            for address, outcome in self.outcomes.items()
            if not outcome.error and address in self._last_ids
        }
        for address, response in self._channel.exchange_requests(actions).items():
            if response.error:
                outcome = self.outcomes[address]
                outcome.error = f"The results are saved, but not acknowledged: {response.error}"
