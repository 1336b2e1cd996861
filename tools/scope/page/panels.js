// The header, banners and side panels. Text is set through textContent, never parsed as HTML.

import { createSpectrumChart, getSeriesColor } from "./charts.js";

// Prevents noise on a flat floor from spanning the whole color scale.
const MIN_HEAT_MAP_SPAN_MM = 50;
const NON_FAULT_HEALTH_STATES = ["ok", "hole", "unlearned"];

let spectrumChart = null;

export const getElement = (id) => document.getElementById(id);
const formatFixed = (value, decimals) => (value == null ? "–" : value.toFixed(decimals));

function createElement(tagName, className, text) {
  return Object.assign(document.createElement(tagName), { className, textContent: text });
}

// An empty or null `text` hides the banner.
function setBannerText(id, text) {
  Object.assign(getElement(id), { textContent: text ?? "", hidden: !text });
}

// Stale data must not look like the state of a running axis. The toolbar is always on screen.
export function renderHealth(view, { stale, error_message }) {
  const stateBadge = getElement("state");
  stateBadge.textContent = stale ? "stale" : (view?.state ?? "");
  stateBadge.classList.toggle("enabled", !stale && view?.state === "operation enabled");
  stateBadge.classList.toggle("faulted", !stale && Boolean(view?.fault));
  getElement("stale").hidden = !stale;
  setBannerText("error-message", error_message);
}

function renderHeader(view) {
  const { time_s, position_mm, force_n, drift } = view.values;
  document.title = `${view.title} · hallservo`;
  getElement("title").textContent = view.title;
  renderHealth(view, view);
  getElement("readout").textContent = [
    position_mm == null ? "no valid position" : `${formatFixed(position_mm, 4)} mm`,
    `${formatFixed(force_n, 2)} N`,
    `mode ${view.mode}`,
    `drift ${formatFixed(100 * drift, 0)}%`,
    `${view.rate_hz} Hz`,
  ].join("  ·  ");
  getElement("clock").textContent = new Date(view.origin_ms + 1e3 * time_s).toLocaleString();
  setBannerText("fault", view.fault);
  setBannerText("warnings", view.warnings.map((cause) => `${cause}.`).join(" "));
}

function renderSensors(view) {
  const cells = Array.from({ length: view.sensor_count }, (_, index) => {
    const number = index + 1;
    const fieldMt = view.values[`hall${number}_mt`];
    const isExcluded = view.excluded_sensors.includes(number);
    const errorText = isExcluded ? "excluded" : fieldMt == null && "no scan";
    const text = `${number}: ${errorText || `${formatFixed(fieldMt, 1)} ✓`}`;
    const cell = createElement("div", errorText ? "cell failed" : "cell", text);
    cell.style.borderColor = getSeriesColor(index);
    return cell;
  });
  getElement("sensors").replaceChildren(...cells);
}

function renderSpectrum(spectrum) {
  getElement("spectrum").hidden = !spectrum;
  getElement("no-spectrum").hidden = Boolean(spectrum);
  if (!spectrum) return;
  spectrumChart ??= createSpectrumChart(getElement("spectrum"));
  spectrumChart.setData(spectrum);
}

function renderHeatMap(heatMap) {
  const grid = getElement("heat-map");
  grid.hidden = !heatMap;
  getElement("no-heat-map").hidden = Boolean(heatMap);
  if (!heatMap) return;
  const distancesMm = heatMap.nodes.map((node) => node.distance_mm).filter((mm) => mm != null);
  const maxDistanceMm = Math.max(...distancesMm);
  const spanMm = Math.max(maxDistanceMm - Math.min(...distancesMm), MIN_HEAT_MAP_SPAN_MM);
  const cells = heatMap.nodes.map(({ distance_mm, health }) => {
    if (distance_mm == null) {
      const className = NON_FAULT_HEALTH_STATES.includes(health) ? "cell" : "cell failed";
      return createElement("div", className, { ok: "–", hole: "" }[health] ?? health);
    }
    const heightFraction = (maxDistanceMm - distance_mm) / spanMm;
    const cell = createElement("div", "cell", formatFixed(distance_mm, 0));
    cell.style.background = `hsl(212 75% ${92 - 60 * heightFraction}%)`;
    cell.style.color = heightFraction > 0.55 ? "white" : "";
    return cell;
  });
  grid.style.gridTemplateColumns = `repeat(${heatMap.columns}, 1fr)`;
  grid.replaceChildren(...cells);
}

function renderEventList(id, events, onEventClick) {
  // Rebuild only on a change: rebuilding at every refresh would interrupt clicks and scrolling.
  const list = getElement(id);
  const contentKey = JSON.stringify(events);
  if (list.dataset.contentKey === contentKey) return;
  list.dataset.contentKey = contentKey;
  const items = events.map(([timeS, text, isFault]) => {
    const label = `${timeS.toFixed(3)} s  ${text}`;
    const button = createElement("button", isFault ? "fault" : "", label);
    button.onclick = () => onEventClick(timeS);
    const item = document.createElement("li");
    item.appendChild(button);
    return item;
  });
  list.replaceChildren(...items.reverse());
}

export function renderPanels(view, onEventClick) {
  renderHeader(view);
  renderSensors(view);
  renderSpectrum(view.spectrum);
  renderHeatMap(view.heat_map);
  renderEventList("faults", view.faults, onEventClick);
  renderEventList("events", view.events, onEventClick);
}
