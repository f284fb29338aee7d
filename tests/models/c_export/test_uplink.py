import json
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from ethotag.host.uplink.payload import UplinkSchema
from ethotag.models.c_export.uplink import UPLINK_CODEC, render_uplink_sources

from ...host.uplink.helpers import SCHEMA, encode_payload

ENCODER_PROGRAM = """
#include <stdio.h>
#include "ethotag_uplink.h"
int main(void) {
    unsigned boot_count, battery_mv, label;
    while (scanf("%u %u %u", &boot_count, &battery_mv, &label) == 3) {
        ethotag_uplink uplink;
        uint8_t ble[24], lorawan[11];
        ethotag_uplink_init(&uplink, boot_count);
        ethotag_uplink_count(&uplink, (uint16_t)label);
        for (int i = 0; i < 5; i++) if (scanf("%u", &uplink.window_counts[i]) != 1) return 1;
        ethotag_uplink_encode_ble(&uplink, (uint16_t)battery_mv, ble);
        ethotag_uplink_encode_lorawan(&uplink, (uint16_t)battery_mv, lorawan);
        for (int i = 0; i < 35; i++) printf("%02x", i < 24 ? ble[i] : lorawan[i - 24]);
        puts("");
    }
    return 0;
}
"""
DECODER_SCRIPT = """
const payloads = JSON.parse(require("node:fs").readFileSync(0, "utf8"));
console.log(JSON.stringify(payloads.map((bytes) => decodeUplink({ bytes, fPort: 1 }))));
"""


def test_c_encoder_with_random_state_matches_specification(program, tmp_path):
    for name, text in (render_uplink_sources(SCHEMA) | {"main.c": ENCODER_PROGRAM}).items():
        (tmp_path / name).write_text(text)
    flags = "-std=c99 -Wall -Wextra -Wconversion -pedantic -Werror -fsanitize=address,undefined"
    command = [program("gcc"), *flags.split(), "-fno-sanitize-recover=all", "main.c", "ethotag_uplink.c"]
    subprocess.run(command, cwd=tmp_path, check=True)
    rng = np.random.default_rng(0)
    rows = [
        [*rng.integers([2**32, 6000, 6]), *rng.integers(2 ** rng.choice([11, 12, 29, 32]), size=5)]
        for _ in range(300)
    ]
    text = "\n".join(" ".join(map(str, row)) for row in rows)
    assert subprocess.check_output([tmp_path / "a.out"], input=text, text=True).split() == [
        "".join(encode_payload(counts, form, boot, label, battery_mv).hex() for form in ("ble", "lorawan"))
        for boot, battery_mv, label, *counts in rows
    ]


@pytest.mark.parametrize(
    "labels", [SCHEMA.labels, ('a"\n</b>', "__proto__", "反芻\u2028"), tuple("abcdefghijklmnopqr")]
)
def test_javascript_codec_with_random_payloads_matches_python(labels, program, tmp_path):
    schema, rng, payloads = UplinkSchema(SCHEMA.sha256, labels, 2.56), np.random.default_rng(0), []
    for size in rng.choice([24, 11, 12, 0], 2000, p=[0.45, 0.45, 0.05, 0.05]).tolist():
        value = int.from_bytes(rng.bytes(size))
        if size and rng.random() < 0.9:
            prefix_bits = 26 if size == 24 else 18
            value = value >> prefix_bits | 0x1C0FFEE >> 26 - prefix_bits << 8 * size - prefix_bits
        payloads.append(value.to_bytes(size))
    script = tmp_path / "codec.js"
    script.write_text(render_uplink_sources(schema)[UPLINK_CODEC] + DECODER_SCRIPT)
    output = subprocess.check_output(
        [program("node"), script], input=json.dumps(list(map(list, payloads))).encode()
    )
    decoded = list(map(schema.decode_payload, payloads))
    assert 300 < decoded.count(None) < 1700
    for payload, result in zip(decoded, json.loads(output), strict=True):
        if payload is None:
            assert list(result) == ["errors"]
            continue
        assert result["data"] == {
            "model": schema.sha256,
            "boot_count": payload.boot_count,
            "battery_v": payload.battery_v,
            "label": payload.label,
            "seconds_by_label": dict(zip(labels, np.multiply(payload.window_counts, 2.56), strict=True)),
            "has_wrapped": payload.has_wrapped,
            "wrap_s": payload.layout.counter_modulus * 2.56,
        }


@pytest.mark.parametrize(
    ("label_count", "forms"), [(7, ["ble", "lorawan"]), (8, ["ble"]), (18, ["ble"]), (19, [])]
)
def test_layouts_by_label_count_match_documented_limits(label_count, forms):
    schema = replace(SCHEMA, labels=tuple(map(str, range(label_count))))
    assert list(schema.layouts) == forms
    assert bool(render_uplink_sources(schema)) == bool(forms)
