"""A fake BlueZ on a private D-Bus. It implements the subset that bleak's Linux back end uses."""

import asyncio
import select
import shutil
import subprocess
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

from dbus_fast import Message, MessageType, Variant
from dbus_fast.aio import MessageBus

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.firmware_sim.devices.device import SimulatedDevice

_ADAPTER_PATH = "/org/bluez/hci0"
_DEVICE_INTERFACE = "org.bluez.Device1"
_CHARACTERISTIC_INTERFACE = "org.bluez.GattCharacteristic1"
_SIGNATURE_BY_TYPE = {bool: "b", int: "n", str: "s", list: "as", bytes: "ay", dict: "a{qv}"}
_OBJECT_PATH_PROPERTIES = ("Adapter", "Device", "Service")
_ADVERTISING_INTERVAL_S = 0.05
_CONNECT_DURATION_S = 0.05
_SEND_TIMEOUT_S = 10.0
_DAEMON_CONFIG = """<busconfig><listen>unix:path={socket}</listen><auth>EXTERNAL</auth>
<policy context="default"><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy>
</busconfig>"""
# The shell kills the daemon when stdin closes, so that even a killed simulator leaves no process.
_DAEMON_SCRIPT = '"$0" --nofork --print-address --config-file="$1" & exec >&-; read line; kill $!; wait'


def _to_variants(properties: Mapping[str, object]) -> dict[str, Variant]:
    return {
        name: Variant("o" if name in _OBJECT_PATH_PROPERTIES else _SIGNATURE_BY_TYPE[type(value)], value)
        for name, value in properties.items()
    }


class FakeBluez:
    """The adapter. It rejects a connection attempt while another is in progress.

    Attributes:
        report_duplicates: If False, a scan reports each device once, as on macOS.
        conflict_count: The number of connection attempts that overlapped a scan or another attempt.
    """

    def __init__(self, bus: MessageBus, socket_path: Path) -> None:
        self.socket_path = socket_path
        self.adapter_properties: dict[str, object] | None = {"Powered": True, "Roles": ["central"]}
        self.peripherals: list[BlePeripheral] = []
        self._beacon_objects: dict[str, dict[str, dict[str, Variant]]] = {}
        self.report_duplicates = True
        self.conflict_count = 0
        self._reported_paths: set[str] = set()
        self._is_connecting = False
        self._bus = bus
        self._scanning_clients: set[str | None] = set()
        bus.add_message_handler(self._handle_message)

    def emit_properties_changed(self, path: str, interface: str, **properties: object) -> None:
        body = [interface, _to_variants(properties), []]
        self._send_message(
            Message.new_signal(path, "org.freedesktop.DBus.Properties", "PropertiesChanged", "sa{sv}as", body)
        )

    def _send_message(self, message: Message) -> None:
        if self._bus.connected and self._bus._fd is not None:
            # dbus-fast disconnects if its socket buffer is full, so wait until the socket is writable.
            select.select([], [self._bus._fd], [], _SEND_TIMEOUT_S)
            self._bus.send(message)

    def advertise_data(self, address: str, company_id: int, content: bytes) -> None:
        """Send one advertisement with manufacturer-specific data, from a non-connectable device."""
        path = f"{_ADAPTER_PATH}/dev_{address.replace(':', '_')}"
        if path not in self._beacon_objects:
            properties = {"Adapter": _ADAPTER_PATH, "Address": address, "Alias": address.replace(":", "-")}
            self._beacon_objects[path] = {_DEVICE_INTERFACE: _to_variants(properties)}
            interface, body = "org.freedesktop.DBus.ObjectManager", [path, self._beacon_objects[path]]
            self._send_message(Message.new_signal("/", interface, "InterfacesAdded", "oa{sa{sv}}", body))
        if self._scanning_clients:
            data = {company_id: Variant("ay", content)}
            self.emit_properties_changed(path, _DEVICE_INTERFACE, RSSI=-58, ManufacturerData=data)

    async def advertise_peripherals(self) -> None:
        while True:
            await asyncio.sleep(_ADVERTISING_INTERVAL_S)
            for peripheral in self.peripherals:
                is_advertising = peripheral.is_in_range and not peripheral.is_connected
                is_filtered = not self.report_duplicates and peripheral.path in self._reported_paths
                if self._scanning_clients and is_advertising and not is_filtered:
                    self._reported_paths.add(peripheral.path)
                    self.emit_properties_changed(peripheral.path, _DEVICE_INTERFACE, RSSI=-58)

    def _begin_connection(self, peripheral: BlePeripheral, call: Message) -> Message | bool:
        """Return an error reply, or True if the reply follows later."""
        self.conflict_count += self._is_connecting or bool(self._scanning_clients)
        if self._is_connecting:
            return Message.new_error(call, "org.bluez.Error.InProgress", "Operation already in progress")

        def finish_connection() -> None:
            self._is_connecting = False
            self._send_message(peripheral.handle_call(call))

        self._is_connecting = True
        asyncio.get_running_loop().call_later(_CONNECT_DURATION_S, finish_connection)
        return True

    def _handle_message(self, call: Message) -> Message | bool | None:
        if call.message_type != MessageType.METHOD_CALL:
            return None
        if call.member == "GetManagedObjects":
            objects = dict(self._beacon_objects)
            if self.adapter_properties:
                objects[_ADAPTER_PATH] = {"org.bluez.Adapter1": _to_variants(self.adapter_properties)}
            for peripheral in self.peripherals:
                objects |= peripheral.get_managed_objects()
            return Message.new_method_return(call, "a{oa{sa{sv}}}", [objects])
        if call.member == "StartDiscovery":
            if call.sender in self._scanning_clients:
                return Message.new_error(call, "org.bluez.Error.InProgress", "Operation already in progress")
            self._scanning_clients.add(call.sender)
            self._reported_paths.clear()
            self.conflict_count += self._is_connecting
        elif call.member == "StopDiscovery":
            self._scanning_clients.discard(call.sender)
        for peripheral in self.peripherals:
            if str(call.path).startswith(peripheral.path):
                if call.member == "Connect":
                    return self._begin_connection(peripheral, call)
                return peripheral.handle_call(call)
        return Message.new_method_return(call)


class BlePeripheral:
    """The `Port` of a BLE device. As in the real BlueZ, a connection persists if its client is killed."""

    backlog_bytes = 0

    def __init__(self, device: SimulatedDevice, bluez: FakeBluez) -> None:
        self._device, self.bluez = device, bluez
        self._address = f"E7:00:00:00:00:{len(bluez.peripherals) + 1:02X}"
        self.target = f"{self._address},bus={bluez.socket_path}"
        self.path = f"{_ADAPTER_PATH}/dev_{self._address.replace(':', '_')}"
        self.is_in_range = self.is_connected = False
        self.connection_count = 0
        self._service_path = f"{self.path}/service0001"
        self._path_by_uuid = {
            uuid: f"{self._service_path}/char{handle:04x}"
            for handle, uuid in enumerate(device.characteristic_flags, 2)
        }
        self._subscribed_uuids: set[str] = set()
        bluez.peripherals.append(self)

    def get_managed_objects(self) -> dict[str, dict[str, dict[str, Variant]]]:
        """Return the device, service and characteristic objects, by path, interface and property."""
        device = self._device
        device_properties = {
            "Adapter": _ADAPTER_PATH,
            "Address": self._address,
            "Name": device.advertised_name,
            "Alias": device.advertised_name,
            "UUIDs": [device.service_uuid],
            "Connected": self.is_connected,
            "ServicesResolved": self.is_connected,
            "Paired": False,
        }
        service_properties = {"UUID": device.service_uuid, "Device": self.path, "Primary": True}
        objects = {
            self.path: {_DEVICE_INTERFACE: _to_variants(device_properties)},
            self._service_path: {"org.bluez.GattService1": _to_variants(service_properties)},
        }
        for uuid, path in self._path_by_uuid.items():
            flags = device.characteristic_flags[uuid]
            properties = {"UUID": uuid, "Service": self._service_path, "Flags": flags}
            objects[path] = {_CHARACTERISTIC_INTERFACE: _to_variants(properties)}
        return objects

    def handle_call(self, call: Message) -> Message:
        uuid = next((uuid for uuid, path in self._path_by_uuid.items() if path == call.path), "")
        if call.member == "Disconnect" or (call.member == "Connect" and self.is_in_range):
            self._set_connected(call.member == "Connect")
        elif not self.is_connected:
            return Message.new_error(call, "org.bluez.Error.Failed", "Not connected")
        elif call.member == "ReadValue":
            return Message.new_method_return(call, "ay", [self._device.read_characteristic(uuid)])
        elif call.member == "WriteValue":
            self._device.receive_bytes(bytes(call.body[0]), uuid)
        elif call.member == "StartNotify":
            self._subscribed_uuids.add(uuid)
            self._device.handle_subscription(uuid)
        return Message.new_method_return(call)

    def _set_connected(self, is_connected: bool) -> None:
        if is_connected == self.is_connected:
            return
        self.is_connected = is_connected
        if is_connected:
            self.connection_count += 1
        self._subscribed_uuids.clear()
        self.bluez.emit_properties_changed(
            self.path, _DEVICE_INTERFACE, Connected=is_connected, ServicesResolved=is_connected
        )

    async def open(self) -> None:
        self.is_in_range = True

    def send_bytes(self, data: bytes, characteristic: str) -> None:
        if characteristic in self._subscribed_uuids:
            path, max_bytes = self._path_by_uuid[characteristic], self._device.max_notification_bytes
            for offset in range(0, len(data), max_bytes):
                packet = data[offset : offset + max_bytes]
                self.bluez.emit_properties_changed(path, _CHARACTERISTIC_INTERFACE, Value=packet)

    def close(self) -> None:
        self.is_in_range = False
        self._set_connected(False)


@asynccontextmanager
async def run_fake_bluez(directory: Path) -> AsyncIterator[FakeBluez]:
    """Serve a fake BlueZ on a socket in `directory`. Only the current user can connect."""
    daemon_path = shutil.which("dbus-daemon")
    if not daemon_path:
        raise EthotagError(
            "simulated BLE devices need dbus-daemon",
            "Install it (on Debian: apt install dbus)",
            code=ErrorCode.MISSING_DEPENDENCY,
        )
    socket_path, config_path = directory / "bus", directory / "bus.conf"
    config_path.write_text(_DAEMON_CONFIG.format(socket=socket_path))
    with subprocess.Popen(
        ["sh", "-c", _DAEMON_SCRIPT, daemon_path, str(config_path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as process:
        assert process.stdout
        if not await asyncio.to_thread(process.stdout.readline):
            raise EthotagError(
                "dbus-daemon could not start",
                "Set TMPDIR to a short path without special characters",
                code=ErrorCode.IO_ERROR,
            )
        bus = await MessageBus(bus_address=f"unix:path={socket_path}").connect()
        bluez = FakeBluez(bus, socket_path)
        await bus.request_name("org.bluez")
        advertising_task = asyncio.create_task(bluez.advertise_peripherals())
        try:
            yield bluez
        finally:
            advertising_task.cancel()
            bus.disconnect()
            await bus.wait_for_disconnect()  # type: ignore[no-untyped-call]
