import subprocess
import sys

import pytest
from playwright.sync_api import sync_playwright

from .browser import CHROMIUM_ARGUMENTS, TIMEOUT_MS

# Browsers assume different colour matrices for an untagged video.
COLOUR_OPTIONS = ["-colorspace", "smpte170m"]


@pytest.fixture(autouse=True)
def _isolate_user_directories(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture(scope="session")
def video_path(program, tmp_path_factory):
    """Four minutes whose colour tells the time: the second is 16 * (green // 16) + red // 16."""
    path = tmp_path_factory.mktemp("film") / "pen.mp4"
    source = "color=s=32x24:r=5:d=240,format=gbrp,geq=r='mod(floor(T),16)*16+8':g='floor(T/16)*16+8':b=128"
    command = [
        "-v",
        "error",
        "-f",
        "lavfi",
        "-i",
        source,
        "-pix_fmt",
        "yuv420p",
        *COLOUR_OPTIONS,
        "-g",
        "5",
        path,
    ]
    subprocess.run([program("ffmpeg"), *command], check=True)
    return path


@pytest.fixture
def make_study(herd, tmp_path):
    """`make_study(more, top)` writes a study of the synthetic herd's logs, with no labels."""
    (tmp_path / "logs").mkdir()
    for path in (*herd.parent.glob("logs/*.cwa"), herd.parent / "labels.csv"):
        (tmp_path / path.relative_to(herd.parent)).write_bytes(path.read_bytes())

    def write(more="", top=""):
        study = tmp_path / "study.toml"
        study.write_text(f'{top}\n[[recordings]]\nfiles = "**/{{animal}}.cwa"\n{more}')
        return study

    return write


@pytest.fixture
def study_with_video(make_study, video_path, tmp_path):
    """That study, with a video of all its animals from 10:05:00."""
    (tmp_path / "pen.mp4").write_bytes(video_path.read_bytes())
    return make_study('[[videos]]\nfiles = "pen.mp4"\nvideo_start = 2025-05-12 10:05:00\n')


@pytest.fixture
def serve():
    """`serve(study)` starts `ethotag label`, and returns its process and address."""
    started = []

    def start_server(study, port=0, browser_flag="--no-browser", options=("--features", "cattle")):
        options = [browser_flag, *options, "--port", str(port)]
        command = [sys.executable, "-m", "ethotag.cli", "label", study, *options]
        started.append(server := subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        return server, server.stdout.readline().split()[-1]

    yield start_server
    for server in started:
        server.kill()
        server.communicate()


@pytest.fixture(scope="module")
def chromium(program):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=CHROMIUM_ARGUMENTS)


@pytest.fixture
def page(chromium):
    """A tab in a new profile. `page.context.new_page()` opens another."""
    errors = []
    with chromium.new_context(viewport={"width": 1093, "height": 500}) as context:
        context.set_default_timeout(TIMEOUT_MS)
        context.on("weberror", lambda error: errors.append(error.error))
        yield context.new_page()
    assert not errors
