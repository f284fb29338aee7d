"""Drives the labelling page."""

from playwright.sync_api import expect

CHROMIUM_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
TIMEOUT_MS = 60_000
IS_READY = "document.body.hasAttribute('data-ready')"
# Decodes the colour of the `video_path` fixture. It is null during a seek, and otherwise a list of one.
DISPLAYED_SECOND = """(() => {
    const video = document.querySelector("video"), context = new OffscreenCanvas(1, 1).getContext("2d");
    if (video.className === "waiting" || video.seeking) return null;
    context.drawImage(video, 0, 0, 1, 1);
    const [red, green] = context.getImageData(0, 0, 1, 1).data;
    return [16 * (green >> 4) + (red >> 4)];
})()"""
expect.set_options(timeout=TIMEOUT_MS)


def wait_until_ready(page):
    expect(page.locator("body")).to_have_attribute("data-ready", "")


def get_displayed_second(page):
    wait_until_ready(page)
    # In an animation frame the player has just rewound an overrun loop. The picture can lag `currentTime`.
    return page.evaluate(f"""async () => {{
        const deadlineMs = Date.now() + {TIMEOUT_MS}, video = document.querySelector("video");
        while (Date.now() < deadlineMs) {{
            await new Promise(requestAnimationFrame);
            const second = {DISPLAYED_SECOND}?.[0];
            if (second === Math.floor(video.currentTime)) return second;
        }}
        throw new Error("The picture never matched the video's position");
    }}""")


def dispatch_keys(page, keys, prelude=""):
    """Dispatch `keys` with no time between them, and return the hint, which the page clears on a timer."""
    return page.evaluate(
        f"""async (keys) => {{
            const pressKey = (key) => dispatchEvent(new KeyboardEvent("keydown", {{ key }}));
            const hint = document.querySelector("#hint"), nowMs = performance.now();
            let elapsedMs = 0;
            performance.now = () => nowMs + elapsedMs;
            {prelude}
            hint.textContent = "";
            [...keys].forEach(pressKey);
            delete performance.now;
            return hint.textContent;
        }}""",
        keys,
    )


def press_keys(page, *keys, name=None):
    """Press `keys`, type `name`, and wait for another window."""
    wait_until_ready(page)
    previous_window = page.get_attribute("body", "data-window")
    for key in keys:
        page.keyboard.press(key)
    if name:
        page.keyboard.type(f"{name}\n")
    expect(page.locator("body")).not_to_have_attribute("data-window", previous_window)
