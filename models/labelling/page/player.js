// Loops an interval of a video, with pause, frame step, speed, scrubbing, zoom and full screen.
// Times are seconds from the video's first frame.
const $ = (selector) => document.querySelector(selector);
const SPEEDS = [0.1, 0.25, 0.5, 1, 2, 4], MAX_ZOOM = 8;
const video = $("video"), screen = $(".screen"), scrubber = $("#scrubber");
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

function formatVideoTime(seconds) {
  const text = new Date(Math.round(seconds * 1000)).toISOString();
  return `${Math.floor(seconds / 3600)}:${text.slice(14, 22)}`.replace(/^0:/, "");
}

export class Player {
  source = null;
  #loopS = [0, 0];
  #offsetS = null; // The browser's time of the first frame. Null until the video has loaded.
  #isPaused = false;
  #hasContext = false;
  #speed = 1;
  #zoom = { scale: 1, x: 0, y: 0 }; // x and y are fractions of the screen.

  constructor(onTimeUpdate) {
    video.onloadeddata = () => this.#handleLoad();
    video.onerror = () => this.#showError("The video cannot be played. If it is not H.264, convert it: ffmpeg -i IN -g 25 OUT.mp4");
    $("#pause").onclick = () => this.#setPaused(!this.#isPaused);
    $("#previous-frame").onclick = () => this.#stepFrame(-1);
    $("#next-frame").onclick = () => this.#stepFrame(1);
    $("#speed").onclick = () => this.changeSpeed(this.#speed === SPEEDS[0] ? SPEEDS.indexOf(1) : -1);
    $("#zoom").onclick = () => this.#zoomAt(this.#zoom.scale < 4 ? 2 : 0, 0.5, 0.5);
    $("#full-screen").onclick = () => (document.fullscreenElement ? document.exitFullscreen() : $("#player").requestFullscreen());
    $("#context").onclick = () => {
      $("#context").ariaPressed = this.#hasContext = !this.#hasContext;
      this.#rewind();
    };
    scrubber.oninput = () => this.pauseAt(scrubber.valueAsNumber);
    scrubber.onchange = () => scrubber.blur();
    screen.onwheel = (event) => {
      event.preventDefault();
      const { left, top, width, height } = screen.getBoundingClientRect();
      this.#zoomAt(event.deltaY < 0 ? 1.25 : 0.8, (event.clientX - left) / width, (event.clientY - top) / height);
    };
    screen.onpointermove = ({ buttons, movementX, movementY }) => {
      const { scale, x, y } = this.#zoom;
      if (buttons === 1) this.#setZoom(scale, x + movementX / screen.clientWidth, y + movementY / screen.clientHeight);
    };
    const updateFrame = () => {
      requestAnimationFrame(updateFrame);
      if (this.#updatePlayback()) onTimeUpdate(this.#timeS);
    };
    requestAnimationFrame(updateFrame);
  }

  // True once the window's frames, or the reason that there are none, are displayed.
  get isDisplayed() {
    return !this.source || video.className !== "waiting" || !$("#unplayable").hidden;
  }

  get #timeS() {
    return video.currentTime - this.#offsetS;
  }

  showSource(source) {
    this.source = source;
    if (!source) return video.pause();
    // Hide the previous window's frame until the seek completes.
    video.className = "waiting";
    $("#unplayable").hidden = true;
    $("#clip").title = source.name;
    if (video.getAttribute("src") !== source.url || video.error) {
      this.#offsetS = null;
      video.src = source.url;
    }
    this.setLoop(source.span_s);
  }

  setLoop(loopS) {
    this.#loopS = loopS;
    this.#rewind();
  }

  setScrubRange(startS, endS) {
    Object.assign(scrubber, { min: Math.max(startS, 0), max: Math.min(endS, this.source.duration_s) });
  }

  pauseAt(timeS) {
    if (!this.source || this.#offsetS === null) return;
    this.#setPaused(true);
    video.currentTime = clamp(timeS, 0, this.source.duration_s) + this.#offsetS;
  }

  changeSpeed(step) {
    this.#speed = SPEEDS[clamp(SPEEDS.indexOf(this.#speed) + step, 0, SPEEDS.length - 1)];
    video.defaultPlaybackRate = video.playbackRate = this.#speed;
    $("#speed").textContent = `${this.#speed}×`;
  }

  #handleLoad() {
    if (!this.source || this.#offsetS !== null) return;
    if (!video.videoWidth) return video.onerror();
    // A browser that keeps the container's timestamps starts there, or includes them in the duration.
    const { first_timestamp_s: firstS, duration_s: durationS } = this.source;
    this.#offsetS = Math.max(video.currentTime, video.duration - durationS) > firstS / 2 ? firstS : 0;
    this.#rewind();
  }

  #showError(text) {
    Object.assign($("#unplayable"), { hidden: false, textContent: text });
  }

  #getPlayedSpanS() {
    const paddingS = this.#hasContext ? this.source.span_s[1] - this.source.span_s[0] : 0;
    return [Math.max(this.#loopS[0] - paddingS, 0), this.#loopS[1] + paddingS];
  }

  #rewind() {
    if (!this.source || this.#offsetS === null) return;
    const startS = this.#getPlayedSpanS()[0] + this.#offsetS;
    if (startS > video.duration) {
      video.className = "waiting";
      return this.#showError("This browser cannot seek to this window. Convert the video: ffmpeg -i IN -g 25 OUT.mp4");
    }
    video.currentTime = startS;
    this.#setPaused(false);
  }

  #setPaused(isPaused) {
    $("#pause").ariaPressed = this.#isPaused = isPaused;
    if (isPaused) video.pause();
    else video.play().catch(() => {}); // The promise is rejected when the next window interrupts it.
  }

  #stepFrame(step) {
    // Seek to the middle of a frame, so that rounding cannot repeat or omit one.
    const rateHz = this.source?.frame_rate_hz;
    this.pauseAt((Math.floor(this.#timeS * rateHz) + step + 0.5) / rateHz);
  }

  #zoomAt(factor, pointX, pointY) {
    const { scale, x, y } = this.#zoom, nextScale = clamp(scale * factor, 1, MAX_ZOOM), ratio = nextScale / scale;
    this.#setZoom(nextScale, pointX - (pointX - x) * ratio, pointY - (pointY - y) * ratio);
  }

  #setZoom(scale, x, y) {
    this.#zoom = { scale, x: clamp(x, 1 - scale, 0), y: clamp(y, 1 - scale, 0) };
    video.style.transform = `translate(${100 * this.#zoom.x}%, ${100 * this.#zoom.y}%) scale(${scale})`;
    $("#zoom").ariaPressed = scale > 1;
  }

  // Returns whether a frame is displayed.
  #updatePlayback() {
    if (!this.source || this.#offsetS === null || !$("#unplayable").hidden) return false;
    if (video.seeking || video.readyState < video.HAVE_CURRENT_DATA) return false;
    const [firstS, lastS] = this.#getPlayedSpanS(), timeS = this.#timeS;
    if (!this.#isPaused && (timeS >= lastS || timeS < firstS - 0.1 || video.ended)) {
      this.#rewind();
      return false;
    }
    video.className = timeS < this.#loopS[0] - 0.1 || timeS > this.#loopS[1] ? "outside" : "";
    scrubber.value = timeS;
    $("#clip").textContent = formatVideoTime(timeS);
    return true;
  }
}
