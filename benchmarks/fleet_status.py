"""`gateway status` for a group on a local mosquitto, as a whole process.

The gateways are synthetic: each is a retained health message with 40 collars.
"""

import subprocess
from contextlib import closing
from datetime import datetime

import msgspec
from gateway_setup import run_broker, services
from timing import ETHOTAG, measure_minimum_times_s, print_rows

from ethotag.host.gateway.status import CollarHealth, ResultCounts, ServiceHealth

GATEWAY_COUNT, COLLAR_COUNT = 200, 40


def publish_health(broker):
    time = datetime.now().astimezone().isoformat(timespec="seconds")
    collar = CollarHealth("streaming", "lying", 10**6, 12, 80, 3.9, None, 1.2e-5, 25.0, time[:19])
    collars = {f"cow{index}": collar for index in range(COLLAR_COUNT)}
    health = ServiceHealth(
        time, "0" * 64, "connected", None, ResultCounts(10**5, 0, 10**5, 0, 50), collars, []
    )
    message = msgspec.to_builtins(health) | {"groups": ["farm"], "online": True}
    with closing(services.Listener(broker, "unused")) as client:
        for index in range(GATEWAY_COUNT):
            client.publish(f"ethotag/barn{index}/health", msgspec.json.encode(message), retain=True)


def main():
    with run_broker() as (_, broker):
        publish_health(broker)

        def run_status(*options):
            command = [*ETHOTAG, "gateway", "status", f"{broker.url}/farm", *options]
            output = subprocess.check_output(command, text=True)
            assert output.count("streaming") == GATEWAY_COUNT * COLLAR_COUNT

        times_s = measure_minimum_times_s(run_status, lambda: run_status("--json"), repeats=3)
    row = (GATEWAY_COUNT, GATEWAY_COUNT * COLLAR_COUNT, *(f"{time_s:.2f}" for time_s in times_s))
    print_rows(("Gateways", "Collars", "Text, s", "JSON, s"), [row])


if __name__ == "__main__":
    main()
