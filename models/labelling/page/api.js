// Authenticated requests to the server, each with a timeout and this tab's id.
const TIMEOUT_MS = 4000;
let runId = document.body.dataset.runId;

export class AuthenticationError extends Error {}

// Undo belongs to a tab. A lock makes the id unique among open tabs, duplicated ones included, and lets a
// later tab take over the history of a closed one.
async function claimClientId() {
  localStorage.browserId ??= crypto.randomUUID().slice(0, 8);
  const tryLock = (index) => new Promise((resolve) => {
    navigator.locks.request(`tab-${index}`, { ifAvailable: true }, (lock) => {
      resolve(Boolean(lock));
      return lock && new Promise(() => {});
    });
  });
  let index = Number(sessionStorage.tabIndex ?? 1);
  for (let next = 1; !(await tryLock(index)); next++) index = next;
  sessionStorage.tabIndex = index;
  return `${localStorage.browserId}-${index}`;
}

// Storage can be blocked. Undo then covers this page load only.
const client = await claimClientId().catch(() => crypto.randomUUID());

// See derive_run_token in authentication.py.
async function deriveRunToken() {
  const encoder = new TextEncoder(), token = encoder.encode(new URLSearchParams(location.search).get("token"));
  const key = await crypto.subtle.importKey("raw", token, { name: "HMAC", hash: "SHA-256" }, false, ["sign"]);
  const digest = await crypto.subtle.sign("HMAC", key, encoder.encode(`${location.port || 80}:${runId}`));
  return Array.from(new Uint8Array(digest), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

export async function fetchJson(path, { body, query, timeoutMs = TIMEOUT_MS } = {}) {
  const post = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  for (let attempt = 0; attempt < 2; attempt++) {
    const parameters = new URLSearchParams({ ...query, client, token: await deriveRunToken() });
    const response = await fetch(`${path}?${parameters}`, { ...post, signal: AbortSignal.timeout(timeoutMs) });
    const result = await response.json();
    if (response.status !== 403) return result;
    runId = result.run_id; // A restarted server has a new one.
  }
  throw new AuthenticationError();
}
