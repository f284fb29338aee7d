from ethotag.host.uplink.payload import UplinkSchema

SCHEMA = UplinkSchema("c0ffee" + "0" * 58, ("licking", "eating", "standing", "lying", "unknown"), 2.0)


def encode_payload(window_counts, form="ble", boot_count=1, label=0, battery_mv=3600, sha256=SCHEMA.sha256):
    """Encode five counters as docs/uplink.md specifies, independently of the layout code."""
    size, id_bits, boot_bits, battery_bits, step_mv, bits = {
        "ble": (24, 24, 8, 8, 20, 29),
        "lorawan": (11, 16, 4, 6, 80, 11),
    }[form]
    fields = [
        (1, 2),
        (int(sha256, 16) >> 256 - id_bits, id_bits),
        (boot_count, boot_bits),
        (min((battery_mv + step_mv // 2) // step_mv, 2**battery_bits - 1), battery_bits),
        (max(window_counts) >= 2**bits, 1),
        (label, 3),
        *((count, bits) for count in window_counts),
    ]
    digits = "".join(f"{int(value) % 2**width:0{width}b}" for value, width in fields)
    return int(digits.ljust(8 * size, "0"), 2).to_bytes(size)
