import pytest
from hypothesis import given
from hypothesis import strategies as st

from ethotag.edge.errors import EthotagError
from ethotag.host.gateway.deploy.flash import flash
from ethotag.host.network.urls import parse_url

from ..helpers import make_gateway


@pytest.mark.parametrize(
    "target",
    [
        "ssh://-oProxyCommand=true/x",
        "ssh://-oProxyCommand=true@127.0.0.1:{port}/x",
        "ssh://a%20b@127.0.0.1:{port}/x",
        "ssh://$(true)/x",
        "ssh://127.0.0.1:{port}",
        "ssh://127.0.0.1:99999/x",
        "mqtt://me:hunter2@127.0.0.1:{port}/x",
        "mqtt://127.0.0.1:{port}/hunter2@127.0.0.1:{port}/x",
        "mqtt://127.0.0.1:{port}/#",
        "mqtt://127.0.0.1:{port}/+",
        "mqtt://127.0.0.1:{port}/a/b",
        "mqtt://127.0.0.1:{port}/a%0A",
        "mqtt://127.0.0.1:{port}/$SYS",
        "ftp://127.0.0.1:{port}/x",
    ],
)
def test_flash_malformed_target_raises_before_sending(model, key, broker, tmp_path, target):
    gateway = make_gateway(tmp_path / "barn")
    with pytest.raises(EthotagError) as caught:
        flash(model, [gateway.folder, target.format(port=broker.port)], key=key)
    assert "hunter2" not in str(caught.value)
    assert gateway.status()["sha256"] is None
    assert not broker.log_contains("New connection")


@given(st.text(alphabet="ab-@:/[]%2 \n$;`1", max_size=12))
def test_parse_url_host_has_no_option_or_shell_syntax(text):
    try:
        host = parse_url(f"ssh://{text}").host
    except EthotagError:
        return
    assert host[0] != "-"
    assert set(host) <= set("ab-:12")
