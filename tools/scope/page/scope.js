// The view state and its controls. The page polls the server, so a slow browser builds no backlog.

import { TimeCharts } from "./charts.js";
import { getElement, renderHealth, renderPanels } from "./panels.js";

const POLL_INTERVAL_MS = 200;
const RESPONSE_TIMEOUT_MS = 1500;
const MIN_SPAN_S = 0.005;
const EVENT_SPAN_S = 1;
// The fraction of the window that follows the trigger.
const POST_TRIGGER_FRACTION = 0.5;
const NO_RESPONSE_MESSAGE =
  "No response, so the data is stale. Check that `hallservo scope` is running.";

let view = null; // The latest response from /view.
let charts = null;
let pauseId = null; // Identifies the history snapshot that the server retains during a pause.
let timeRange = null; // null shows the latest data of a running axis, or a whole recording.
let armedTrigger = null; // The query parameters for /trigger.
let triggerTimeS = null;
let latestRequestId = 0;
let isViewStale = true;

const getSelectedSpanS = () => Number(getElement("span").value);

function buildUrl(path, query) {
  return `${path}?${new URLSearchParams(pauseId ? { ...query, pause_id: pauseId } : query)}`;
}

async function fetchJson(path, query) {
  const error = new Error(NO_RESPONSE_MESSAGE);
  // A slow request is not aborted, but meanwhile a running axis's data is marked as stale.
  const timerId = view?.live && setTimeout(() => handleError(error), RESPONSE_TIMEOUT_MS);
  const response = await fetch(buildUrl(path, query)).catch(() => null);
  clearTimeout(timerId);
  if (!response) throw error;
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

async function refreshView() {
  const requestId = ++latestRequestId;
  const buckets = Math.ceil(getElement("charts").clientWidth / 2);
  const defaultRange = view?.live ? { span: getSelectedSpanS() } : {};
  const newView = await fetchJson("view", { buckets, ...(timeRange ?? defaultRange) });
  if (requestId !== latestRequestId) return;
  // The time axis restarts from 0 when the axis restarts.
  if (view && newView.end_s < view.end_s && !pauseId) {
    triggerTimeS = null;
    if (armedTrigger) armedTrigger.after = -1;
  }
  view = newView;
  isViewStale = false;
  if (charts?.sensorCount !== view.sensor_count) initializePage();
  charts.renderView(view, triggerTimeS);
  renderPanels(view, zoomToEvent);
  getElement("export").href = buildUrl("export.csv", { from: view.from_s, to: view.to_s });
}

function initializePage() {
  const callbacks = { onZoom: zoomToRange, onDoubleClick: zoomToFullRange };
  charts = new TimeCharts(getElement("charts"), view.sensor_count, callbacks);
  const signalNames = Object.keys(view.series).slice(1);
  getElement("signal").replaceChildren(...signalNames.map((name) => new Option(name)));
  getElement("signal").value = "fault";
  getElement("pause").hidden = !view.live;
  disarmTrigger();
}

function handleError(error) {
  isViewStale = true;
  renderHealth(view, { stale: true, error_message: error.message });
}

// For a running axis, a range pauses the page and null resumes it.
function setTimeRange(requestedRange) {
  timeRange = requestedRange;
  pauseId = timeRange && view.live ? (pauseId ?? String(Math.random())) : null;
  getElement("pause").textContent = pauseId ? "Run" : "Pause";
  refreshView().catch(handleError);
}

function zoomToRange(fromS, toS) {
  if (armedTrigger) disarmTrigger();
  const centerS = Math.min(Math.max((fromS + toS) / 2, view.start_s), view.end_s);
  const halfSpanS = Math.max(toS - fromS, MIN_SPAN_S) / 2;
  setTimeRange({ from: centerS - halfSpanS, to: centerS + halfSpanS });
}

// Shifts the range by `shiftFraction` of its span, and multiplies the span by `spanFactor`.
function adjustTimeRange(shiftFraction, spanFactor) {
  const { from, to } = timeRange ?? { from: view.from_s, to: view.to_s };
  const centerS = (from + to) / 2 + shiftFraction * (to - from);
  const halfSpanS = (spanFactor * (to - from)) / 2;
  if (2 * halfSpanS > view.end_s - view.start_s && spanFactor > 1) zoomToFullRange();
  else zoomToRange(centerS - halfSpanS, centerS + halfSpanS);
}

const zoomToFullRange = () => zoomToRange(view.start_s, view.end_s);
const zoomToEvent = (timeS) => zoomToRange(timeS - EVENT_SPAN_S / 2, timeS + EVENT_SPAN_S / 2);
const togglePause = () => (pauseId ? setTimeRange(null) : zoomToRange(view.from_s, view.to_s));

function disarmTrigger(statusText = "") {
  armedTrigger = null;
  getElement("arm").textContent = view.live ? "Arm" : "Find next";
  getElement("trigger-state").textContent = statusText;
}

async function toggleTrigger() {
  if (armedTrigger) return disarmTrigger();
  const [signal, edge, level] = ["signal", "edge", "level"].map((id) => getElement(id).value);
  if (view.live) {
    setTimeRange(null);
    // Search from the current end of the history, so that crossings during a pause do not trigger.
    const { end_s } = await fetchJson("trigger", { signal, after: Number.MAX_SAFE_INTEGER });
    armedTrigger = { signal, edge, level, after: end_s };
    triggerTimeS = null;
    getElement("arm").textContent = "Disarm";
    getElement("trigger-state").textContent = "Waiting…";
  } else {
    armedTrigger = { signal, edge, level, after: triggerTimeS ?? -1 };
    await pollTrigger();
  }
}

async function pollTrigger() {
  const requestedTrigger = armedTrigger;
  const { time_s, end_s } = await fetchJson("trigger", requestedTrigger);
  if (armedTrigger !== requestedTrigger) return;
  triggerTimeS = time_s;
  if (time_s == null) {
    // Advance `after`, so that the next request searches only new data.
    if (view.live) armedTrigger.after = Math.max(armedTrigger.after, end_s);
    else disarmTrigger("No further crossing. The next search restarts at 0 s.");
    return;
  }
  getElement("trigger-state").textContent = "Triggered…";
  const toS = time_s + POST_TRIGGER_FRACTION * getSelectedSpanS();
  // Wait for the post-trigger data, unless the axis has disconnected.
  if (view.live && end_s < toS && !view.error_message) return;
  zoomToRange(toS - getSelectedSpanS(), toS);
  disarmTrigger(`Triggered at ${time_s.toFixed(3)} s`);
}

function handleSpanChange() {
  if (view.live && !pauseId) return;
  const centerS = (view.from_s + view.to_s) / 2;
  zoomToRange(centerS - getSelectedSpanS() / 2, centerS + getSelectedSpanS() / 2);
}

const CLICK_HANDLERS_BY_BUTTON_ID = {
  pause: togglePause,
  "pan-left": () => adjustTimeRange(-0.5, 1),
  "pan-right": () => adjustTimeRange(0.5, 1),
  "zoom-in": () => adjustTimeRange(0, 0.5),
  "zoom-out": () => adjustTimeRange(0, 2),
  "zoom-all": zoomToFullRange,
};
const BUTTON_IDS_BY_KEY = {
  " ": "pause",
  ArrowLeft: "pan-left",
  ArrowRight: "pan-right",
  "+": "zoom-in",
  "-": "zoom-out",
};

for (const [id, handleClick] of Object.entries(CLICK_HANDLERS_BY_BUTTON_ID)) {
  getElement(id).onclick = () => view && handleClick();
}
getElement("span").onchange = () => view && handleSpanChange();
getElement("trigger").onsubmit = (event) => {
  event.preventDefault();
  if (view) toggleTrigger().catch(handleError);
};
document.onkeydown = (event) => {
  const button = getElement(BUTTON_IDS_BY_KEY[event.key]);
  const isControlFocused = event.target !== document.body;
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  if (!button || button.hidden || isControlFocused || hasModifier) return;
  event.preventDefault();
  button.click();
};

async function pollServer() {
  try {
    if (armedTrigger && view.live) await pollTrigger();
    if (isViewStale || (view.live && !pauseId && !document.hidden)) await refreshView();
    else if (view.live && !document.hidden) renderHealth(view, await fetchJson("health", {}));
  } catch (error) {
    handleError(error);
  }
  setTimeout(pollServer, POLL_INTERVAL_MS);
}

pollServer();
