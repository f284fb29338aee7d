// Renders the server's latest state, and advances only after the server has saved an answer.
const [{ AuthenticationError, fetchJson }, { COLOURS, drawSignal }, { Player }, dialogs] = await Promise.all(
  ["api", "signal", "player", "dialogs"].map((name) => import(`./${name}.js${new URL(import.meta.url).search}`)),
);

// Below the human reaction time, a key cannot be a response to the displayed window.
const MIN_DISPLAY_MS = 250;
// After a dialog closes, keys are not commands until typing has paused for this long.
const TYPING_PAUSE_MS = 500;
const RADII = [2, 5, 15, 45, 120, 300];
const $ = (selector) => document.querySelector(selector);
const canvas = $("canvas");
const formatCount = (count) => count.toLocaleString("en");
const isDialogOpen = () => Boolean($("dialog[open]"));

let state = null, isSending = false, postCount = 0, isOffline = false;
let displayed = null; // The window on screen: the server's current one, or that of a revisited answer.
let reviewQueue = []; // The ids of the answers to revisit, starting with the displayed one.
let reviewedRevision = null; // The state's revision when the displayed answer was loaded.
let isLoadingReview = false; // The previous window is still on screen, and takes no answer.
let selection = null; // The first and last selected row, if the user changed them.
let radius = RADII[0], scale = null, dragStartRow = null, displayedSinceMs = null, typingUntilMs = 0, hintTimer = null;

const player = new Player((timeS) => {
  const [startS, endS] = displayed.video.span_s;
  $("#cursor").style.transform = `translateX(${scale.toPixel((timeS - startS) / (endS - startS))}px)`;
});

function showAlert(text) {
  Object.assign($("#alert"), { hidden: !text, textContent: text });
}

function showHint(text) {
  $("#hint").textContent = text;
  clearTimeout(hintTimer);
  hintTimer = setTimeout(() => ($("#hint").textContent = ""), 2500);
}

function handleConnectionError(error) {
  isOffline = true;
  showAlert(error instanceof AuthenticationError
    ? "The server rejected this page's token, so nothing more can be saved. Open the URL that ethotag label printed."
    : "The server is not answering, so nothing more can be saved. If it has stopped, run ethotag label again.");
  return { error: $("#alert").textContent };
}

// Returns the new state, or an object with an `error`.
async function postAction(path, body, { advancesReview = false } = {}) {
  if (isSending) {
    showHint("Key ignored: still saving");
    return { error: "The previous change is still being saved." };
  }
  isSending = true;
  postCount++;
  updateReadiness();
  try {
    const result = await fetchJson(path, { body });
    isOffline = false;
    showAlert($("#editor").open ? "" : result.error ?? "");
    if (!result.error && advancesReview) {
      reviewQueue.shift();
      reviewedRevision = null;
    }
    if (!result.error) selection = null;
    await renderState(result.error ? await fetchJson("/state") : result);
    return result;
  } catch (error) {
    return handleConnectionError(error);
  } finally {
    isSending = false;
  }
}

async function pollState() {
  const postCountAtStart = postCount, wasIdle = !isSending;
  try {
    const result = await fetchJson("/state");
    if (isOffline) showAlert("");
    isOffline = false;
    if (wasIdle && postCountAtStart === postCount) await renderState(result);
  } catch (error) {
    handleConnectionError(error);
  }
  setTimeout(pollState, 1000);
}

function isWindowSeen() {
  return displayedSinceMs !== null && performance.now() - displayedSinceMs >= MIN_DISPLAY_MS;
}

function trackDisplayTime() {
  requestAnimationFrame(trackDisplayTime);
  if (displayed && !isLoadingReview && player.isDisplayed) displayedSinceMs ??= performance.now();
  updateReadiness();
}

// `data-ready` tells a script that a key would be accepted, so every change that blocks keys updates it at once.
function updateReadiness() {
  document.body.toggleAttribute("data-ready", isWindowSeen() && !isSending && performance.now() > typingUntilMs);
}

function requireWindowSeen() {
  if (displayed && !isWindowSeen()) showHint("Key ignored: window not shown yet");
  return displayed && isWindowSeen();
}

function submitAnswer(label, fields = {}) {
  if (!requireWindowSeen()) return;
  const { id, answer } = displayed;
  const body = { window: id, label, must_exist: true, rows: selection, answer: answer?.id, previous_label: answer?.label };
  postAction("/answer", { ...body, ...fields }, { advancesReview: true });
}

async function renderState(next) {
  state = next;
  renderProgress();
  // A class name that is being typed belongs to the displayed window.
  if ($("#new-class").open) return;
  if (reviewQueue.length) {
    if (reviewedRevision !== state.revision) await showReviewedAnswer();
  } else if (isLoadingReview || displayed?.answer || state.window?.id !== displayed?.id) showWindow(state.window);
}

async function showReviewedAnswer() {
  while (reviewQueue.length) {
    const [answerId] = reviewQueue, { revision } = state;
    const result = await fetchJson("/window", { query: { answer: answerId } });
    // A poll can request the same answer while the first request is pending.
    if (answerId !== reviewQueue[0] || reviewedRevision === revision) return;
    if (!result.error) {
      reviewedRevision = revision;
      return showWindow(result);
    }
    reviewQueue.shift(); // The answer was deleted or undone.
  }
  showWindow(state.window);
}

function reviewAnswers(answerIds) {
  reviewQueue = answerIds;
  [displayedSinceMs, reviewedRevision, isLoadingReview] = [null, null, true];
  updateReadiness();
  showReviewedAnswer().catch(handleConnectionError);
}

function renderProgress() {
  $("#study").textContent = state.study;
  $("#totals").textContent = `${formatCount(state.answers)} answered · ${formatCount(state.skipped)} skipped · ${formatCount(state.left)} left`;
  $("#undo").disabled = !state.last;
  $("#redo").disabled = !state.undone;
  Object.assign($("#last"), { textContent: state.undone ? `Undone: ${state.undone}` : state.last ?? "", title: state.answers_path });
  if ($("#notice span").textContent !== state.notice) $("#notice").hidden = !state.notice;
  $("#notice span").textContent = state.notice;
  $("#shifted").hidden = !state.shifted;
  $("#shifted span").textContent = state.shifted;
  $("#no-classes").hidden = state.classes.length > 0;
  const maxAnswers = Math.max(1, ...state.classes.map(({ answers }) => answers)), list = $("#classes");
  while (list.children.length > state.classes.length) list.lastElementChild.remove();
  state.classes.forEach(({ name, key, answers, annotated }, index) => {
    const button = list.children[index] ?? list.appendChild($("#class").content.firstElementChild.cloneNode(true));
    const [keyElement, nameElement, annotatedElement, countElement, bar] = button.children;
    keyElement.textContent = key.toUpperCase();
    button.title = annotated ? `${name}: ${formatCount(annotated)} annotated windows, and ${formatCount(answers)} answers` : name;
    nameElement.textContent = name;
    annotatedElement.textContent = annotated ? `${formatCount(annotated)} +` : "";
    countElement.textContent = formatCount(answers);
    bar.value = answers / maxAnswers;
    button.onclick = () => submitAnswer(name);
  });
  highlightDefaultClass();
  $("#advice").classList.toggle("stop", state.stop);
  $("#verdict").textContent = state.stop ? "You can stop" : "Keep going";
  $("#agreement").value = state.agreement ?? 0;
  $("#reason").textContent = state.advice;
  if (state.audit) renderAudit(state.audit);
}

function renderAudit({ budget, answers_needed: neededCount }) {
  const formatPercent = (fraction) => (100 * fraction).toFixed(1);
  $("#agreement").value = state.answers / (state.answers + neededCount);
  $("#finished p").textContent = "Every answer is saved. Run ethotag report on this study for the corrected budgets.";
  $("#audit-budget").replaceChildren(...Object.entries(budget).map(([name, { value, low, high }]) => {
    const textContent = `${name} ${formatPercent(value)}% (${formatPercent(low)}–${formatPercent(high)})`;
    const element = Object.assign(document.createElement("div"), { textContent });
    element.style.setProperty("--low", `${100 * low}%`);
    element.style.setProperty("--high", `${100 * high}%`);
    return element;
  }));
}

// The class that Enter saves. It does not change while its window is displayed.
function getDefaultClass() {
  return displayed?.answer ? displayed.answer.label : displayed?.suggestion;
}

function highlightDefaultClass() {
  state.classes.forEach(({ name }, index) => $("#classes").children[index].classList.toggle("suggested", name === getDefaultClass()));
}

function showWindow(next) {
  [displayed, selection, displayedSinceMs, dragStartRow, isLoadingReview] = [next, null, null, null, false];
  document.body.dataset.window = next?.id ?? "";
  updateReadiness();
  $("#window").hidden = !next;
  $("#finished").hidden = Boolean(next);
  player.showSource(next?.video);
  highlightDefaultClass();
  if (!next) return;
  const { answer, suggestion, time } = next;
  $("#animal").textContent = [next.animal, next.placement].filter(Boolean).join(", ");
  $("#time").textContent = typeof time === "string" ? time.replace("T", " ").slice(0, 21) : `${time.toFixed(1)} s`;
  $("#log").textContent = [next.log, next.video?.name].filter(Boolean).join(" · ");
  $("#mode").textContent = answer ? "Revisiting" : "";
  $("#accept").disabled = !answer && suggestion === null;
  $("#accept span").textContent = answer ? `Keep ${answer.label ?? "skipped"}` : state.audit ? "Hidden in an audit" : suggestion === null ? "No suggestion yet" : `Accept ${suggestion}`;
  $("#delete-answer").hidden = $("#back").hidden = !answer;
  $("#player").hidden = $("#cursor").hidden = !next.video;
  $("#legend").replaceChildren(...[...new Set(next.signal.channels.map((name) => name[1]))].map((axis) => {
    const element = Object.assign(document.createElement("span"), { textContent: axis });
    element.style.setProperty("--colour", COLOURS[axis]);
    return element;
  }));
  renderSignal();
  if (answer) loopSelection();
  if (radius > next.signal.radius) loadSignal(radius);
}

function getSelectedRows() {
  return selection ?? displayed.answer?.rows ?? [displayed.row, displayed.row];
}

// The selection's start and end, in window lengths.
function getSelectedSpan() {
  const [first, last] = getSelectedRows();
  const segments = displayed.signal.segments.filter(({ row }) => row >= first && row <= last);
  return segments.length ? [segments[0].start, segments.at(-1).end] : [0, 1];
}

function convertToVideoTimeS(position) {
  const [startS, endS] = displayed.video.span_s;
  return startS + position * (endS - startS);
}

function loopSelection() {
  if (displayed.video) player.setLoop(getSelectedSpan().map(convertToVideoTimeS));
}

function renderSignal() {
  if (!displayed) return;
  const { signal, video } = displayed, [first, last] = getSelectedRows(), count = last - first + 1;
  scale = drawSignal(canvas, signal, getSelectedSpan());
  $("#selection").textContent = count > 1 ? `${count} windows, ${+(count * signal.window_s).toFixed(1)} s` : state.audit ? "" : "Drag to extend";
  $("#skip span").textContent = count > 1 ? "Out of view" : "Skip";
  if (video) player.setScrubRange(convertToVideoTimeS(-signal.radius), convertToVideoTimeS(signal.radius + 1));
}

async function loadSignal(nextRadius) {
  if (!displayed || !nextRadius) return;
  radius = nextRadius;
  const target = displayed;
  const result = await fetchJson("/window", { query: { id: target.id, radius } }).catch(handleConnectionError);
  if (result.error || target !== displayed || nextRadius !== radius) return;
  displayed.signal = result.signal;
  renderSignal();
}

function extendSelection(step) {
  if (!displayed || state.audit) return;
  const [first, last] = getSelectedRows(), { segments } = displayed.signal, row = step < 0 ? first - 1 : last + 1;
  if (!segments.some((segment) => segment.row === row)) return;
  selection = [Math.min(first, row), Math.max(last, row)];
  renderSignal();
  loopSelection();
  if (row === segments[0].row || row === segments.at(-1).row) $("#widen").click();
}

function findRowAt(offsetX) {
  const position = scale.toPosition(offsetX), { segments } = displayed.signal;
  return (segments.find(({ end }) => position < end) ?? segments.at(-1)).row;
}

// The selection always contains the displayed window, so one click extends it to the end of a bout.
function dragSelection({ offsetX }) {
  if (dragStartRow === null || state.audit) return;
  const rows = [dragStartRow, findRowAt(offsetX), displayed.row];
  selection = [Math.min(...rows), Math.max(...rows)];
  renderSignal();
  if (displayed.video) player.pauseAt(convertToVideoTimeS(scale.toPosition(offsetX)));
}

canvas.onpointerdown = (event) => {
  canvas.setPointerCapture(event.pointerId);
  dragStartRow = findRowAt(event.offsetX);
  dragSelection(event);
};
canvas.onpointermove = dragSelection;
canvas.onlostpointercapture = () => {
  dragStartRow = null;
  if (displayed) loopSelection();
};

function cancelSelectionOrReview() {
  if (selection) {
    selection = null;
    renderSignal();
    loopSelection();
  } else if (displayed?.answer) reviewAnswers([]);
}

const openHistory = dialogs.createHistory(fetchJson, reviewAnswers);
$("#show-history").onclick = () => state && openHistory(state.classes);
$("#show-editor").onclick = dialogs.createEditor(postAction, () => state.classes);
$("#notice button").onclick = () => ($("#notice").hidden = true);
$("#show-help").onclick = () => $("#help").showModal();
$("#accept").onclick = () => {
  if (!displayed?.answer || selection) submitAnswer(getDefaultClass());
  else if (requireWindowSeen() && !isSending) reviewAnswers(reviewQueue.slice(1));
};
$("#skip").onclick = () => submitAnswer(null);
$("#delete-answer").onclick = () => displayed?.answer && submitAnswer(null, { delete: true });
$("#back").onclick = () => reviewAnswers([]);
$("#undo").onclick = () => postAction("/undo", { change: state.last_change });
$("#redo").onclick = () => postAction("/redo", {});
$("#widen").onclick = () => loadSignal(RADII.find((value) => value > displayed?.signal.radius));
$("#narrow").onclick = () => loadSignal(RADII.findLast((value) => value < displayed?.signal.radius));
// The dialog opens even before the window is ready. Otherwise the name would be typed as commands.
$("#new").onclick = () => {
  $("#new-class form").reset();
  if (displayed) $("#new-class").showModal();
};
$("#new-class form").onsubmit = (event) => {
  event.preventDefault();
  if (isSending || !requireWindowSeen()) return;
  $("#new-class").close();
  submitAnswer($("#new-class input").value, { must_exist: false });
};
for (const button of document.querySelectorAll("[data-realign]")) {
  button.onclick = () => postAction("/realign", { realign: button.dataset.realign });
}
for (const dialog of document.querySelectorAll("dialog")) {
  dialog.querySelector(".close").onclick = () => dialog.close();
  dialog.onclose = () => document.activeElement.blur();
}

// A command is a button's selector or a function.
const COMMANDS = {
  "enter": "#accept", " ": "#accept", "s": "#skip", "u": "#undo", "backspace": "#undo", "n": "#new", "c": "#context",
  "delete": "#delete-answer", "escape": cancelSelectionOrReview, "?": "#show-help", "-": "#widen", "+": "#narrow", "=": "#narrow",
  "arrowleft": "#previous-frame", "arrowright": "#next-frame",
  "arrowdown": () => player.changeSpeed(-1), "arrowup": () => player.changeSpeed(1),
};
const SHIFT_COMMANDS = {
  u: "#redo", h: "#show-history", e: "#show-editor", p: "#pause", z: "#zoom", f: "#full-screen",
  arrowleft: () => extendSelection(-1), arrowright: () => extendSelection(1),
};

addEventListener("keydown", (event) => {
  if ($("#new-class").open) typingUntilMs = performance.now() + TYPING_PAUSE_MS;
  if (!state || isDialogOpen() || event.ctrlKey || event.metaKey || event.altKey) return;
  if (performance.now() < typingUntilMs) {
    typingUntilMs = performance.now() + TYPING_PAUSE_MS;
    return showHint("Key ignored: the box has closed");
  }
  // On some layouts the digits need Shift.
  const key = /^Digit(\d)$/.exec(event.code)?.[1] ?? event.key.toLowerCase();
  const classButton = $("#classes").children[state.classes.findIndex((entry) => entry.key === key)];
  // Shift with a letter never saves a class, so a mistyped command changes nothing.
  const command = event.shiftKey && /^[a-z]/.test(key) ? SHIFT_COMMANDS[key] : COMMANDS[key] ?? classButton;
  if (!command || (command === "#accept" && document.activeElement.matches("button"))) return;
  event.preventDefault();
  if (event.repeat && !key.startsWith("arrow")) return;
  if (typeof command === "function") command();
  else (typeof command === "string" ? $(command) : command).click();
});
// After a click, Enter must still accept the suggestion and not press that button again.
addEventListener("click", (event) => event.target.closest("button")?.blur());
new ResizeObserver(renderSignal).observe(canvas);

pollState();
trackDisplayTime();
