"""A round of active learning beside scikit-activeml, and the labelling page on a large pool. All synthetic.

The page part needs Playwright, Chromium and ffmpeg.
"""

import copy
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright
from skactiveml.classifier import SklearnClassifier
from skactiveml.pool import CoreSet, UncertaintySampling
from sklearn.datasets import make_classification
from sklearn.ensemble import ExtraTreesClassifier
from threadpoolctl import threadpool_limits
from timing import ETHOTAG, measure_minimum_times_s, print_rows

from ethotag.firmware_sim.herd.study import VIDEO_START, write_synthetic_log
from ethotag.models.active.learners import fit_learner
from ethotag.models.active.pool import LabelledSet, Pool, QueryState
from ethotag.models.active.strategies import make_strategy
from ethotag.models.data.dataset import WindowIntervals

WINDOWS, FEATURES, CLASSES, LABELLED, BATCH = 6356, 200, 27, 1000, 30
PAGE_DAYS = 12  # of 2 s windows: over 500,000

# From the key press to the frame after the next window is drawn, and to the video's first picture of it.
TIME_KEYS = """() => {
    window.times = [];
    addEventListener("keydown", async ({ timeStamp }) => {
        const before = document.body.dataset.window, frame = () => new Promise(requestAnimationFrame);
        while (document.body.dataset.window === before) await frame();
        await new Promise((done) => setTimeout(done));
        const signal = performance.now() - timeStamp;
        while (document.querySelector("video").className === "waiting") await frame();
        times.push([signal, performance.now() - timeStamp]);
    }, true);
}"""


def benchmark_rounds():
    """Each side has just been given a batch of answers, and must pick the next on one thread."""
    values, labels = make_classification(
        WINDOWS, FEATURES, n_informative=40, n_classes=CLASSES, random_state=0
    )
    known, rng = np.where(np.arange(WINDOWS) < LABELLED, labels, np.nan), np.random.default_rng(0)
    pool = Pool(
        values, WindowIntervals(np.zeros(WINDOWS, int), np.arange(WINDOWS)[:, None] + np.array([0, 0.99]))
    )
    start_time_s = time.perf_counter()
    before, core_set = LabelledSet(pool, CLASSES), make_strategy("css")
    before.add(np.arange(LABELLED - BATCH), labels[: LABELLED - BATCH])
    fit_learner("krr", before)
    print(f"Once for each run, our kernel and first fit take {time.perf_counter() - start_time_s:.2f} s.\n")
    core_set(QueryState(before, before.unlabelled_rows, None, None, rng), BATCH)

    def add_last_batch():
        labelled = copy.copy(before)
        labelled.add(np.arange(LABELLED - BATCH, LABELLED), labels[LABELLED - BATCH : LABELLED])
        return labelled

    def run_default_round():
        probabilities = fit_learner("krr", labelled := add_last_batch())(pool)
        make_strategy("default")(
            QueryState(labelled, labelled.unlabelled_rows, probabilities, None, rng), BATCH
        )

    def run_core_set():
        return copy.copy(core_set)(
            QueryState(labelled := add_last_batch(), labelled.unlabelled_rows, None, None, rng), BATCH
        )

    def run_peer_round():
        forest = SklearnClassifier(ExtraTreesClassifier(100), classes=range(CLASSES))
        UncertaintySampling("margin_sampling").query(values, known, forest, batch_size=BATCH)

    def run_peer_core_set():
        return CoreSet().query(pool.standardised, known, batch_size=BATCH)

    assert run_core_set().tolist() == run_peer_core_set().tolist()
    rows = []
    for name, pair in {
        "A round": (run_default_round, run_peer_round),
        "A core-set query": (run_core_set, run_peer_core_set),
    }.items():
        ours_s, peer_s = measure_minimum_times_s(*pair)
        rows.append(
            [name, f"{ours_s * 1000:.1f} ms", f"{peer_s * 1000:.0f} ms", f"**{peer_s / ours_s:.1f}**"]
        )
    print_rows(["Work", "ethotag", "scikit-activeml", "Speed"], rows)


def write_large_study(directory):
    """Every hour has a video, and all are the same file."""
    write_synthetic_log(directory / "cow.cwa", days=PAGE_DAYS, rate_hz=25)
    ffmpeg = ["ffmpeg", "-v", "error"]
    subprocess.run(
        [*ffmpeg, "-f", "lavfi", "-i", "testsrc2=s=640x360:r=10:d=10", "-g", "10", directory / "a.mp4"],
        check=True,
    )
    subprocess.run(
        [*ffmpeg, "-stream_loop", "359", "-i", directory / "a.mp4", "-c", "copy", directory / "pen.mp4"],
        check=True,
    )
    starts = np.datetime64(VIDEO_START, "s") + np.arange(24 * PAGE_DAYS).astype("m8[h]")
    videos = "".join(f'[[videos]]\nfiles = "pen.mp4"\nvideo_start = {start}\n' for start in starts)
    classes = "".join(f'{name} = ["{name}"]\n' for name in "abcd")
    (directory / "study.toml").write_text(
        f'[[recordings]]\nfiles = "cow.cwa"\n{videos}[ethograms.e]\n{classes}'
    )
    return directory / "study.toml"


def benchmark_page(study, presses=100):
    start_time_s = time.perf_counter()
    command = [*ETHOTAG, "label", study, "--no-browser", "--port", "0"]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server,
        sync_playwright() as playwright,
    ):
        try:
            address, start_s = server.stdout.readline().split()[-1], time.perf_counter() - start_time_s
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            (page := browser.new_page()).goto(address)
            page.wait_for_selector(".class")
            pool = page.inner_text("#totals").split()[-2]
            page.evaluate(TIME_KEYS)
            for press in range(presses):
                page.wait_for_selector("body[data-ready]")
                page.keyboard.press("1234"[press % 4])
                page.wait_for_function(f"() => times.length > {press}")
            times_ms = np.array(page.evaluate("times"))
        finally:
            server.kill()
    print(
        f"The page opened on {pool} windows in {start_s:.1f} s. It retrained throughout {presses} answers.\n"
    )
    figures = np.percentile(times_ms, [50, 95, 100], axis=0).T
    rows = [
        [name, *(f"{ms:.0f} ms" for ms in row)]
        for name, row in zip(("Next window", "Its video"), figures, strict=True)
    ]
    print_rows(["From the key press to", "Median", "95th percentile", "Longest"], rows)


if __name__ == "__main__":
    with threadpool_limits(1):
        benchmark_rounds()
    with tempfile.TemporaryDirectory() as scratch:
        benchmark_page(write_large_study(Path(scratch)))
