"""Injects faults into a gateway service, with simulated collars and mosquitto on loopback. Needs Linux.

Its broker is killed, it is killed and restarted during the outage, and `collect` must then get every result.
Then it is killed at random moments of an install by MQTT, and must restart with the old model or the new.
"""

import argparse
import random
import re
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from gateway_setup import run_broker, run_gateway, services, train_models
from timing import print_rows

from ethotag.edge.deployment.signing import read_private_key, sign_message
from ethotag.host import collect_results
from ethotag.host.gateway.protocol.messages import InstallRequest

GATEWAY_COUNT = 2  # The number of gateways tested in parallel.
TIMED_INSTALL_INTERVAL = 20  # The duration of an install is measured again after this many kills.


def find_started_models(service):
    return re.findall(r"Running model (\w+)", service.log.read_text())


def kill_during_installs(directory, kill_count, broker, models, recording):
    """Return how often the service restarted with the old model and with the new one."""
    counts, rng, name = Counter(), random.Random(directory.name), directory.name
    old, new = models

    def request_install(model):
        request = InstallRequest(name, time.time_ns() // 10**6, model.sha256, len(model.content))
        sender.publish(f"ethotag/{name}/model", model.content, retain=True)
        sender.publish(f"ethotag/{name}/order", sign_message(request, read_private_key(key_path)))

    with (
        run_gateway(directory, broker, old, recording, 2) as (gateway, service, key_path),
        closing(services.Listener(broker, "none")) as sender,
    ):
        for kill_index in range(kill_count):
            service.wait_for_log("Broker: connected", kill_index + 1)
            if kill_index % TIMED_INSTALL_INTERVAL == 0:
                start_count, start_s = len(find_started_models(service)), time.monotonic()
                request_install(new)
                service.wait_for_log("Running model", start_count + 1)
                install_s, old, new = time.monotonic() - start_s, new, old
            request_install(new)
            time.sleep(rng.uniform(0, 1.1 * install_s))
            assert service.stop(signal.SIGKILL) == -signal.SIGKILL
            start_count = len(find_started_models(service))
            service.start().wait_for_log("Running model", start_count + 1)
            active_content = gateway.slots.read_model(gateway.slots.read_state().active)
            running_model = find_started_models(service)[-1], active_content
            assert running_model in [(model.sha256[:12], model.content) for model in models]
            counts["old" if active_content == old.content else "new"] += 1
            old, new = (old, new) if active_content == old.content else (new, old)
        services.wait_for_model_result(gateway, old.sha256)
        assert not any(map(service.log_contains, ("Rolled back", "Traceback", "damaged")))
    return counts


def measure_outage(directory, outage_s, broker, model, recording):
    """Return the counts of results: stored, stored during the outage, missing and duplicated."""
    output = directory.with_suffix(".csv")

    def collect_gateway():
        collection = collect_results(f"{broker.url}/{directory.name}", output, key=key_path, details=True)
        assert [outcome.error for outcome in collection.gateways] == [None]

    with run_gateway(directory, broker, model, recording, 10) as (gateway, service, key_path):
        services.wait_for_model_result(gateway, model.sha256)
        collect_gateway()
        broker.stop(signal.SIGKILL)
        initial_count = len(services.read_results(gateway))
        time.sleep(outage_s / 2)
        service.stop(signal.SIGKILL)
        service.start()
        time.sleep(outage_s / 2)
        stored_ids = {row.id for row in services.read_results(gateway)}
        broker.start()
        collect_gateway()
    collected_ids = services.read_column(output, "id")
    missing_count, duplicate_count = (
        len(stored_ids - set(collected_ids)),
        len(collected_ids) - len(set(collected_ids)),
    )
    return len(stored_ids), len(stored_ids) - initial_count, missing_count, duplicate_count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--outage", type=float, default=15, help="seconds")
    options = parser.parse_args()
    with run_broker() as (directory, broker):
        models, recording = train_models(directory, {"classifier": "rf"}, {"classifier": "dt"})
        if options.outage:
            figures = measure_outage(directory / "outage", options.outage, broker, models[0], recording)
            header = ("Outage, s", "Results", "Stored meanwhile", "Missing", "Duplicated")
            print_rows(header, [(options.outage, *figures)])
        if kill_count := options.kills // GATEWAY_COUNT:

            def kill_gateway(index):
                return kill_during_installs(directory / f"barn{index}", kill_count, broker, models, recording)

            with ThreadPoolExecutor(GATEWAY_COUNT) as executor:
                counts = sum(executor.map(kill_gateway, range(GATEWAY_COUNT)), Counter())
            header = ("Kills", "Started with the old model", "With the new")
            print_rows(header, [(counts.total(), counts["old"], counts["new"])])


if __name__ == "__main__":
    main()
