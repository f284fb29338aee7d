from ethotag.host.gateway.deploy.flash import flash
from ethotag.host.gateway.service.model_supervisor import ModelSupervisor

from ..helpers import make_gateway


def test_reload_unreadable_model_rolls_back(model, other_model, tmp_path):
    gateway = make_gateway(tmp_path)
    with gateway.slots.acquire_lock():
        for each in (model, other_model):
            gateway.slots.activate_model(each.content, 0, "")
    gateway.slots.get_model_path(other_model.sha256).unlink()
    gateway.slots.get_model_path(other_model.sha256).mkdir()  # Even root cannot read a directory as a file.
    assert "unreadable" in gateway.status()["alarms"][0]
    supervisor = ModelSupervisor(gateway, None)
    supervisor.reload_active_model()
    assert supervisor.model.sha256 == gateway.status()["sha256"] == model.sha256


def test_reload_after_reinstall_clears_rollback_alarm(model, tmp_path):
    gateway = make_gateway(tmp_path)
    with gateway.slots.acquire_lock():
        for content in (model.content, b"broken"):
            gateway.slots.activate_model(content, 0, "")
    supervisor = ModelSupervisor(gateway, None)
    supervisor.reload_active_model()
    supervisor.reload_active_model()
    assert "was rolled back" in supervisor.rollback_alarm
    flash(model, tmp_path)
    supervisor.reload_active_model()
    assert (supervisor.rollback_alarm, supervisor.model.sha256) == (None, model.sha256)
