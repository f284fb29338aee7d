"""The default `TransportFactory`. It imports only the library that the device needs."""

from dataclasses import replace

from ethotag.host.devices.driver import Driver
from ethotag.host.devices.transports.base import DisconnectCallback, ReceiveCallback, Transport


def create_transport(
    driver: Driver, on_receive: ReceiveCallback, on_disconnect: DisconnectCallback
) -> Transport:
    """Return a BLE, socket or serial transport, according to the driver and its address."""
    address = driver.address
    if driver.gatt:
        from ethotag.host.devices.transports.ble import BleTransport

        # Reconnect by BLE address, because a device with the same name may be on another animal.
        address = replace(address, target=driver.device_info.get("ble_address", address.target))
        return BleTransport(address, driver.gatt, on_receive, on_disconnect)
    from ethotag.host.devices.transports.serial_port import SerialTransport, SocketTransport

    if address.target.startswith("socket://"):
        return SocketTransport(address, on_receive, on_disconnect)
    return SerialTransport(address, on_receive, on_disconnect)
