"""Help text that lists the registered device kinds."""

from abc import ABC, abstractmethod

import click


class DeviceKindsCommand(click.Command, ABC):
    """A command whose help ends with a list of kinds. Only ``--help`` loads the registry."""

    @abstractmethod
    def list_kinds(self) -> tuple[list[str], list[str]]:
        """Return the serial kinds and the BLE kinds."""

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        serial_kinds, ble_kinds = self.list_kinds()
        with formatter.section("Kinds"):
            formatter.write_dl([("Serial", ", ".join(serial_kinds)), ("BLE", ", ".join(ble_kinds))])
