"""Broker credentials."""

import msgspec


class Access(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Credentials and TLS settings for an MQTT broker.

    Attributes:
        password_file: A file that contains the password. The default is ``$ETHOTAG_MQTT_PASSWORD``.
        cleartext_password: Allow sending the password to another machine without TLS.
        ca_file: A PEM file of certificate authorities. The default is the system's.
        cert_file: A PEM file with a client certificate followed by its private key.
    """

    password_file: str | None = None
    cleartext_password: bool = False
    ca_file: str | None = None
    cert_file: str | None = None
