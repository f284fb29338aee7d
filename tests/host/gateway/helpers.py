"""Real services on loopback for gateway tests: a broker, an ssh server, simulated collars and the service."""

import asyncio
import atexit
import csv
import getpass
import json
import os
import select
import signal
import socket
import socketserver
import subprocess
import sys
import threading
import time
from contextlib import AsyncExitStack, closing, contextmanager, suppress
from pathlib import Path

from paho.mqtt.client import Client, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from ethotag.edge.inference.runtime import Result
from ethotag.firmware_sim.devices.simulator import simulate
from ethotag.host.gateway.gateway import Gateway
from ethotag.host.gateway.results.decoding_state import DecodingState
from ethotag.host.gateway.results.store import FILE_NAME, ResultStore
from ethotag.host.gateway.results.writer import ResultWriter
from ethotag.host.gateway.service.broker_session import BrokerSession
from ethotag.host.gateway.status import ServiceHealth
from ethotag.host.live.events import Behaviour
from ethotag.host.uplink.totals_table import TotalsRow

TIMEOUT_S = 120


def wait_until(condition, description="the condition"):
    deadline_s = time.monotonic() + TIMEOUT_S
    while not (result := condition()):
        assert time.monotonic() < deadline_s, f"timed out waiting for {description}"
        time.sleep(0.05)
    return result


def reserve_port():
    """Return a free port. On Linux it stays bound, so no other test can get it while its server is down.

    A server that sets SO_REUSEADDR can still listen on it.
    """
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("127.0.0.1", 0))
    port = reservation.getsockname()[1]
    if sys.platform == "linux":
        atexit.register(reservation.close)
    else:
        reservation.close()
    return port


class Process:
    def __init__(self, command, log):
        self.command, self.log, self.process = list(map(str, command)), log, None

    def start(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log)
        return self

    def stop(self, signal_number=signal.SIGTERM):
        self.process.send_signal(signal_number)
        try:
            return self.process.wait(TIMEOUT_S)
        finally:
            self.process.kill()

    def log_contains(self, text):
        return text in self.log.read_text()

    def wait_for_log(self, text, times=1):
        wait_until(lambda: self.log.read_text().count(text) >= times or self.process.poll() is not None, text)
        assert self.log.read_text().count(text) >= times, self.log.read_text()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)


class Broker(Process):
    def __init__(self, mosquitto, directory, settings="allow_anonymous true"):
        self.port, config, self._starts = reserve_port(), directory / "mosquitto.conf", 0
        self.url = f"mqtt://127.0.0.1:{self.port}"
        config.write_text(f"user {getpass.getuser()}\nlistener {self.port} 127.0.0.1\n{settings}\n")
        super().__init__([mosquitto, "-c", config], directory / "mosquitto.log")

    def start(self):
        self._starts += 1
        super().start().wait_for_log(" running", self._starts)
        return self


class Listener:
    """An independent MQTT client that records messages on `topics`, reconnects, and can publish."""

    def __init__(self, broker, topics="ethotag/#", session_expiry_s=0):
        self.messages, ready = [], threading.Event()
        client = self.client = Client(CallbackAPIVersion.VERSION2, protocol=MQTTv5)
        client.on_connect = lambda *_: client.subscribe(topics, 1)
        client.on_subscribe = lambda *_: ready.set()
        client.on_message = lambda _, __, message: self.messages.append((message.topic, message.payload))
        client.reconnect_delay_set(1, 4)
        properties = Properties(PacketTypes.CONNECT)
        properties.SessionExpiryInterval = session_expiry_s
        client.connect("127.0.0.1", broker.port, properties=properties)
        client.loop_start()
        assert ready.wait(TIMEOUT_S)

    def get_payloads(self, subtopic):
        return [payload for topic, payload in self.messages if topic.endswith(f"/{subtopic}") and payload]

    def get_results(self):
        return [
            result for payload in self.get_payloads("results") for result in json.loads(payload)["results"]
        ]

    def publish(self, topic, payload, retain=False):
        self.client.publish(topic, payload, 1, retain).wait_for_publish(TIMEOUT_S)

    def close(self):
        self.client.disconnect()
        self.client.loop_stop()


@contextmanager
def run_throttled_proxy(broker, bytes_per_s):
    """Yield the URL of a proxy to `broker` that limits each connection's download rate."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError), socket.create_connection(("127.0.0.1", broker.port)) as upstream:
                while True:
                    for source in select.select([self.request, upstream], [], [])[0]:
                        if not (data := source.recv(1024)):
                            return
                        time.sleep(len(data) / bytes_per_s if source is upstream else 0)
                        (self.request if source is upstream else upstream).sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"mqtt://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


@contextmanager
def run_interrupting_proxy(broker, drop_after_bytes):
    """Yield a proxy to `broker` that drops its first connection after `drop_after_bytes`.

    It has the attributes `url` and `byte_counts`, which has one element for each connection.
    """

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            index = len(server.byte_counts)
            server.byte_counts.append(0)
            with suppress(OSError), socket.create_connection(("127.0.0.1", broker.port)) as upstream:
                while index or server.byte_counts[index] < drop_after_bytes:
                    for source in select.select([self.request, upstream], [], [])[0]:
                        if not (data := source.recv(1 << 16)):
                            return
                        server.byte_counts[index] += len(data)
                        (self.request if source is upstream else upstream).sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as server:
        server.daemon_threads, server.byte_counts = True, []
        server.url = f"mqtt://127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def run_ssh_server(sshd, keygen, directory):
    """Run sshd, and yield an ssh client configuration file that connects any host name to it."""
    for name in ("host", "user"):
        subprocess.run(
            [keygen, "-qt", "ed25519", "-N", "", "-f", directory / name], check=True, timeout=TIMEOUT_S
        )
    port = reserve_port()
    (directory / "known").write_text(f"[127.0.0.1]:{port} {(directory / 'host.pub').read_text()}")
    (directory / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {directory}/host\nAuthorizedKeysFile {directory}/user.pub\n"
        "PidFile none\nStrictModes no\nPermitUserRC no\nPasswordAuthentication no\n"
    )
    (directory / "ssh_config").write_text(
        f"HostName 127.0.0.1\nPort {port}\nIdentityFile {directory}/user\nIdentitiesOnly yes\n"
        f"IdentityAgent none\nUserKnownHostsFile {directory}/known\nUpdateHostKeys no\nBatchMode yes\n"
    )
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # As root, sshd requires this directory.
    with Process([sshd, "-De", "-f", directory / "sshd_config"], directory / "sshd.log") as server:
        server.wait_for_log("listening")
        yield directory / "ssh_config"


@contextmanager
def simulate_collars(kind, recording, count, options="", **simulator_options):
    """Yields the addresses of simulated collars, which play on a thread."""
    addresses, done = [], threading.Event()

    async def run_simulators():
        async with AsyncExitStack() as stack:
            for number in range(count):
                simulator = await stack.enter_async_context(
                    simulate(kind, recording, loop=True, **simulator_options)
                )
                addresses.append(f"{simulator.address}{options},animal=cow{number}")
            await asyncio.to_thread(done.wait)

    thread = threading.Thread(target=asyncio.run, args=(run_simulators(),), daemon=True)
    thread.start()
    try:
        wait_until(lambda: len(addresses) == count, "the collars")
        yield addresses
    finally:
        done.set()
        thread.join(TIMEOUT_S)


def make_gateway(directory, extra="", **settings):
    with (Gateway.create(directory, **settings).folder / "gateway.toml").open("a") as file:
        file.write(f"{extra}\n")
    return Gateway(directory)


def make_service_process(gateway, python=("-m", "ethotag.cli")):
    command = [sys.executable, *python, "gateway", "run", gateway.folder]
    return Process(command, gateway.folder.with_name(f"{gateway.folder.name}.log"))


def make_behaviour_events(model, count, animal="cow", first_index=0):
    return [
        Behaviour("d", animal, Result(2.0 * n, 2.0 * n + 2, "lying", 0.75, ()), model)
        for n in range(first_index, first_index + count)
    ]


def read_results(gateway, after=0):
    if not (gateway.folder / FILE_NAME).exists():
        return []
    with closing(ResultStore(gateway.folder)) as store:
        return store.read_rows_after(after, 10**9)


def count_sent_results(gateway):
    with closing(ResultStore(gateway.folder)) as store:
        return store.get_cursor("sent")


def read_column(path, name):
    with path.open(newline="") as file:
        return [row[name] for row in csv.DictReader(file)]


def wait_for_model_result(gateway, sha256):
    """Wait for a new result from the model with hash `sha256`."""
    row_count = len(read_results(gateway))
    wait_until(
        lambda: any(row.model == sha256 for row in read_results(gateway, row_count)), f"a result of {sha256}"
    )


def make_health():
    return ServiceHealth("", None, None, None, None, {}, [])


def make_trusting_gateway(key, directory, broker, extra="", **settings):
    gateway = make_gateway(directory, extra, broker=broker, **settings)
    gateway.trust(f"{key}.pub")
    return gateway


def store_results(gateway, model, count, animal="cow", first_index=0):
    with closing(ResultWriter(gateway.folder, 1e9)) as writer:
        writer.write(make_behaviour_events(model, count, animal, first_index))


def make_totals_rows(model, count, animal="rose", first_index=0):
    """Return consecutive minutes in which `animal` is lying, from 2025-05-12 UTC."""
    starts_s = [1_747_008_000 + 60 * index for index in range(first_index, first_index + count)]
    return [TotalsRow(start_s, start_s + 60, animal, "lying", 60, model.sha256, "d") for start_s in starts_s]


def store_totals(gateway, rows, max_bytes=1e9):
    with closing(ResultWriter(gateway.folder, max_bytes)) as writer:
        writer.write_totals(rows, DecodingState({}, {}))


@contextmanager
def run_broker_session(gateway):
    """Run the gateway's MQTT client in this process, without collars."""
    with closing(ResultWriter(gateway.folder, 1e9)) as writer:
        session = BrokerSession(gateway, writer)
        session.health = make_health()
        session.start()
        try:
            wait_until(lambda: session.problem != "not connected yet")
            yield session
        finally:
            session.stop()
            session.join(TIMEOUT_S)
