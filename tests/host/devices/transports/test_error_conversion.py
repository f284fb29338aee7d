import errno

import pytest
from bleak.exc import BleakBluetoothNotAvailableError, BleakDBusError, BleakError
from bleak.exc import BleakBluetoothNotAvailableReason as Reason
from serial import SerialException

from ethotag.edge.errors import ErrorCode
from ethotag.host.devices.address import Address
from ethotag.host.devices.transports.ble_adapter import convert_bluetooth_error
from ethotag.host.devices.transports.serial_port import convert_open_error


@pytest.mark.parametrize(
    ("error", "expected_code"),
    [
        (BleakBluetoothNotAvailableError("", Reason.NO_BLE_CENTRAL_ROLE), ErrorCode.NOT_FOUND),
        (BleakBluetoothNotAvailableError("", Reason.DENIED_BY_USER), ErrorCode.PERMISSION_DENIED),
        (BleakDBusError("org.freedesktop.DBus.Error.AccessDenied", []), ErrorCode.PERMISSION_DENIED),
        (BleakDBusError("org.freedesktop.DBus.Error.ServiceUnknown", []), ErrorCode.MISSING_DEPENDENCY),
        (PermissionError(), ErrorCode.PERMISSION_DENIED),
        (ConnectionRefusedError(), ErrorCode.MISSING_DEPENDENCY),
        (TimeoutError(), ErrorCode.TIMEOUT),
        (BleakError("device AccessDenied was not found"), ErrorCode.CONNECTION_FAILED),
    ],
)
def test_convert_bluetooth_error_classifies_by_type(error, expected_code):
    assert convert_bluetooth_error(error).code == expected_code


@pytest.mark.parametrize(
    ("arguments", "expected_code"),
    [
        ((errno.EAGAIN, "locked"), ErrorCode.RESOURCE_BUSY),
        ((errno.EACCES, "denied"), ErrorCode.PERMISSION_DENIED),
        ((errno.ENOENT, "could not open port PermissionError("), ErrorCode.NOT_FOUND),
        ((errno.EIO, "failed"), ErrorCode.CONNECTION_FAILED),
        # pyserial on Windows
        (("could not open port 'COM5': PermissionError(13, 'Access is denied.')",), ErrorCode.RESOURCE_BUSY),
        (("could not open port 'COM5': FileNotFoundError(2, 'Not found.')",), ErrorCode.NOT_FOUND),
    ],
)
def test_convert_open_error_classifies_by_errno(arguments, expected_code):
    error = convert_open_error(Address.parse("ax3:COM5"), SerialException(*arguments))
    assert (error.code, error.path) == (expected_code, "ax3:COM5")
