from ethotag.edge.inference.runtime import Result
from ethotag.host.gateway.service.collar_alarms import CollarAlarms
from ethotag.host.live.events import Behaviour, Status


def test_collar_alarms_unknown_for_over_ten_minutes_raises_then_clears():
    alarms, status_by_name = CollarAlarms(), {"daisy": Status("daisy", "lines:x")}

    def count_alarms_after(label, start_s):
        alarms.record_result(Behaviour("daisy", "daisy", Result(start_s, start_s + 10, label, 1, ()), None))
        return len(alarms.get_alarms(status_by_name))

    assert [count_alarms_after("unknown", start_s) for start_s in range(0, 620, 10)] == [0] * 60 + [1] * 2
    assert count_alarms_after("lying", 620) == count_alarms_after("unknown", 630) == 0


def test_collar_alarms_low_battery_raises_alarm_with_collar_name():
    status = Status("daisy", "lines:x", battery_percent=10)
    assert CollarAlarms().get_alarms({"daisy": status, "rose": Status("rose", "", battery_percent=11)}) == [
        "daisy: the battery is at 10% or less. Charge it.",
    ]
