// The history and the class editor.
const $ = (selector) => document.querySelector(selector);
const cloneTemplate = (selector) => $(selector).content.firstElementChild.cloneNode(true);
const formatAnswerCount = (count) => `${count.toLocaleString("en")} answer${count === 1 ? "" : "s"}`;
// The first ranking fits a model to every answer.
const HISTORY_TIMEOUT_MS = 120_000;

function showStatus(dialog, text, isError = false) {
  Object.assign(dialog.querySelector(".status"), { textContent: text, className: isError ? "status error" : "status" });
}

export function createHistory(fetchJson, onSelect) {
  const dialog = $("#history"), list = $("#history .rows");
  const [order, classFilter, text] = dialog.querySelectorAll("[name]");
  let entries = [], requestCount = 0;

  function createRow(entry, index) {
    const row = cloneTemplate("#history-row");
    const prediction = entry.predicted && entry.predicted !== entry.label ? `Model: ${entry.predicted}` : "";
    const cells = [entry.number, entry.label ?? "(skipped)", entry.animal, entry.time, `${entry.duration_s} s`, prediction];
    cells.forEach((cell, column) => (row.children[column].textContent = cell));
    row.title = entry.log;
    row.onclick = () => {
      dialog.close();
      onSelect(entries.slice(index).map(({ id }) => id));
    };
    return row;
  }

  async function loadEntries(offset = 0) {
    const request = ++requestCount, query = { order: order.value, text: text.value, offset };
    if (classFilter.selectedIndex) query.class = classFilter.value;
    if (!offset) list.replaceChildren();
    showStatus(dialog, "Loading…");
    const result = await fetchJson("/history", { query, timeoutMs: HISTORY_TIMEOUT_MS })
      .catch(() => ({ error: "The server is not answering." }));
    if (request !== requestCount) return;
    if (result.error) return showStatus(dialog, result.error, true);
    entries = [...entries.slice(0, offset), ...result.entries];
    list.append(...result.entries.map((entry, index) => createRow(entry, offset + index)));
    showStatus(dialog, `${formatAnswerCount(result.total)}. Select one to revisit it and those below it.`);
    $("#more").hidden = entries.length >= result.total;
  }

  for (const filter of [order, classFilter, text]) filter.oninput = () => loadEntries();
  $("#more").onclick = () => loadEntries(entries.length);
  return function openHistory(classes) {
    const options = classes.map(({ name }) => new Option(name, name, false, name === classFilter.value));
    classFilter.replaceChildren(new Option("All classes"), new Option("Skipped", ""), ...options);
    dialog.showModal();
    loadEntries();
  };
}

export function createEditor(postAction, getClasses) {
  const dialog = $("#editor");

  async function changeClass(action, name, value) {
    const { error, last } = await postAction("/class", { action, name, value });
    renderRows();
    showStatus(dialog, error ?? `${last}.`, Boolean(error));
  }

  function createRow({ name, key, answers, is_editable: isEditable }) {
    const row = cloneTemplate("#editor-row"), { key: keyInput, title, rename, remove } = row.elements;
    row.dataset.name = title.value = name;
    keyInput.value = key;
    row.querySelector("small").textContent = formatAnswerCount(answers);
    title.disabled = remove.disabled = !isEditable;
    rename.disabled = true;
    if (!isEditable) remove.textContent = "From the study";
    keyInput.onfocus = () => keyInput.select();
    keyInput.oninput = () => changeClass("key", name, keyInput.value.trim());
    title.oninput = () => {
      const typed = title.value.trim().toLowerCase();
      const isMerge = getClasses().some((other) => other.name !== name && other.name.toLowerCase() === typed);
      Object.assign(rename, { disabled: title.value === name, textContent: isMerge ? "Merge" : "Rename" });
    };
    row.onsubmit = (event) => {
      event.preventDefault();
      changeClass("rename", name, title.value);
    };
    remove.onclick = () => {
      if (!answers || remove.className) return changeClass("delete", name);
      Object.assign(remove, { className: "confirm", textContent: `Delete ${formatAnswerCount(answers)}?` });
    };
    return row;
  }

  function renderRows() {
    $("#editor .rows").replaceChildren(...getClasses().map(createRow));
    $("#class-names").replaceChildren(...getClasses().map(({ name }) => new Option(name)));
  }

  return function openEditor() {
    renderRows();
    showStatus(dialog, "Type a key or a name. Renaming a class to another's name merges them. Undo reverts any change.");
    dialog.showModal();
  };
}
