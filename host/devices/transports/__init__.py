"""Byte transports: serial ports, sockets and BLE."""
