import json
import os
import sys
import time
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pytest
from playwright.sync_api import expect

from ethotag.models.labelling.authentication import load_token

from .browser import get_displayed_second, press_keys, wait_until_ready
from .helpers import VIDEO_START_S, read_stored_answers


def test_page_keyboard_answers_survive_server_kill(serve, page, study_with_video, cli):
    server, address = serve(study_with_video)
    page.goto(address)
    requests = []
    page.on("request", lambda request: requests.append(request.url + str(request.headers)))
    seen_s = []
    steps = [(["n"], "<i>dig</i>"), (["n"], "rest"), (["1"], None), (["s"], None), (["2"], None)]
    for keys, name in steps:
        seen_s += [get_displayed_second(page)]
        press_keys(page, *keys, name=name)
    press_keys(page, "u")
    press_keys(page, "1")
    expect(page.locator(".class .name")).to_have_text(["<i>dig</i>", "rest"])
    expect(page.locator(".class b")).to_have_text(["3", "1"])

    server.kill()
    server.wait()
    page.keyboard.press("2")
    expect(page.locator("#alert")).to_contain_text("not answering")
    serve(study_with_video, urlsplit(address).port)
    expect(page.locator("#alert")).to_be_hidden()
    expect(page.locator(".class b")).to_have_text(["3", "1"])
    suggested = page.inner_text("#accept span").removeprefix("Accept ")
    wait_until_ready(page)
    page.evaluate("document.querySelector('video').onseeking = () => document.body.classList.add('looped')")
    expect(page.locator("body")).to_have_class("looped")
    press_keys(page, "Enter")
    # Another user can listen on the port between two runs, and receives cookies on any port.
    assert requests
    assert address.partition("?token=")[2] not in "".join(requests)
    assert page.context.cookies() == []
    page.reload()
    expect(page.locator("#totals")).to_contain_text("5 answered")

    for second, line in zip(seen_s[:4], read_stored_answers(study_with_video), strict=False):
        assert line["start_s"] - 1.3 < VIDEO_START_S + second < line["end_s"] + 0.5
    model = cli(
        "train", study_with_video, "-o", study_with_video.with_name("model.onnx"), "--no-validate", "--json"
    )
    expected = {"<i>dig</i>": 3, "rest": 1}
    expected[suggested] += 1
    assert model["provenance"]["windows_by_class"] == expected


def test_page_without_video_saves_answer(serve, page, make_study):
    page.goto(serve(make_study('[ethograms.e]\nup = ["up"]\ndown = ["down"]'))[1])
    expect(page.locator("canvas")).to_be_visible()
    expect(page.locator("video")).to_be_hidden()
    wait_until_ready(page)
    page.click(".class:has-text('down')")
    expect(page.locator("#last")).to_have_text("Saved down")


def test_server_rejects_foreign_and_invalid_requests(serve, study_with_video):
    url = urlsplit(serve(study_with_video)[1])
    port = url.port

    def send_request(path, body=None, query=url.query, **headers):
        connection = HTTPConnection("127.0.0.1", port)
        headers = {"Content-Type": "application/json"} | {k.replace("_", "-"): v for k, v in headers.items()}
        connection.request("POST" if body else "GET", f"{path}?{query}", body and json.dumps(body), headers)
        response = connection.getresponse()
        return response.status, response.read()

    reply = {"window": json.loads(send_request("/state")[1])["window"]["id"], "label": "rest"}
    assert send_request("/")[0] == 200
    invalid_queries = ["", "token=", "token=%C3%A9", url.query[:-1], f"{url.query}0", f"{url.query}&token=0"]
    for query in invalid_queries:
        for path in ("/", "/state", "/history", "/window", "/video/0", "/page/label.js", "/unknown"):
            assert send_request(path, query=query)[0] == 403
        for path in ("/answer", "/undo", "/redo", "/class", "/realign"):
            assert send_request(path, reply, query)[0] == 403
    assert send_request("/state", Host=f"example.org:{port}")[0] == 403
    assert send_request("/answer", reply, Origin="http://example.org")[0] == 403
    assert send_request("/answer", reply, Content_Type="text/plain")[0] == 415
    assert send_request("/video/0", Sec_Fetch_Site="cross-site")[0] == 403
    for path in ("/video/1", "/video/../study.toml", "/page/../server.py", "/pen.mp4"):
        assert send_request(path)[0] == 404
    for bad in ({"label": " "}, {"label": "x" * 81}, {"label": 3}):
        assert send_request("/answer", reply | bad)[0] == 400
    assert not study_with_video.with_name("study.answers.jsonl").exists()
    assert send_request("/video/0", Range="bytes=4-7") == (206, b"ftyp")
    assert [send_request("/answer", reply)[0] for _ in range(2)] == [200, 409]


@pytest.mark.skipif(os.name == "nt", reason="needs a POSIX shell and file modes")
def test_browser_opens_private_redirect_file_and_reports_revoked_token(
    serve, page, make_study, tmp_path, monkeypatch
):
    script, arguments_path = tmp_path / "browser", tmp_path / "arguments"
    script.write_text(
        f'#!/bin/sh\necho "$@" > "{arguments_path}.part"\nmv "{arguments_path}.part" "{arguments_path}"\n'
    )
    script.chmod(0o700)
    monkeypatch.setenv("BROWSER", str(script))
    server, address = serve(study := make_study(), browser_flag="--browser")
    while not arguments_path.exists():
        assert server.poll() is None
        time.sleep(0.05)
    uri = arguments_path.read_text().strip()
    assert address.partition("?token=")[2] not in uri
    redirect_path = Path(url2pathname(urlsplit(uri).path))
    assert redirect_path.stat().st_mode & 0o777 == 0o600
    page.goto(uri)
    expect(page.locator("canvas")).to_be_visible()
    assert page.url == address

    server.kill()
    server.wait()
    redirect_path.with_suffix(".token").unlink()
    serve(study, urlsplit(address).port)
    expect(page.locator("#alert")).to_contain_text("rejected this page's token")


@pytest.mark.skipif(sys.platform != "linux", reason="needs XDG_STATE_HOME")
def test_load_token_persists_per_study_and_replaces_unsafe_file(tmp_path):
    study = tmp_path / "study.toml"
    token = load_token(study)
    (path,) = (tmp_path / "state/ethotag/tokens").iterdir()
    assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    assert load_token(study) == token != load_token(tmp_path / "other.toml")
    path.chmod(0o644)
    assert load_token(study) != token
    assert path.stat().st_mode & 0o777 == 0o600
    path.write_text("")
    assert len(load_token(study)) == 48


@pytest.mark.skipif(sys.platform != "linux", reason="needs XDG_STATE_HOME")
def test_load_token_without_writable_state_directory_warns(tmp_path, caplog):
    (tmp_path / "state").touch()
    assert load_token(tmp_path / "study.toml") != load_token(tmp_path / "study.toml")
    assert "URL will change" in caplog.text
