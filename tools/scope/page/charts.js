// The uPlot charts. The server has already applied min-max decimation to the data.

const SERIES_COLORS = [
  "#1f6fd0", "#e07b00", "#1c9150", "#c7352d", "#8456c4",
  "#86594a", "#d1559f", "#667080", "#0fa3b1",
];
const FAULT_MARKER_COLOR = "#b3261e";
const TRIGGER_MARKER_COLOR = "#1d2530";
const GRID_STYLE = { stroke: "#edf0f4", width: 1 };
const LOGARITHMIC_DISTRIBUTION = 3;
const MIN_SELECTION_PX = 3;

export const getSeriesColor = (index) => SERIES_COLORS[index % SERIES_COLORS.length];
const formatNumber = (value) => (value == null ? "" : String(Number(value.toPrecision(6))));

function buildAxisOptions() {
  const values = (_, ticks) => ticks.map(formatNumber);
  return [
    { size: 26, grid: GRID_STYLE, ticks: { size: 4 }, values },
    { size: 58, grid: GRID_STYLE, ticks: { size: 4 }, space: 22, values },
  ];
}

function buildSeriesOptions(labels, xUnit) {
  const value = (_, number) => formatNumber(number);
  const ySeries = labels.map((label, index) => {
    return { label, value, stroke: getSeriesColor(index), width: 1.2 };
  });
  return [{ label: xUnit, value }, ...ySeries];
}

function createResponsivePlot(options, container) {
  const defaultOptions = { width: container.clientWidth, axes: buildAxisOptions() };
  const plot = new uPlot({ ...defaultOptions, ...options }, [], container);
  const resizePlot = () => plot.setSize({ width: container.clientWidth, height: options.height });
  new ResizeObserver(resizePlot).observe(container);
  return plot;
}

// `labels` maps each signal name to its legend label.
function getChartDefinitions(sensorCount) {
  const sensorNumbers = Array.from({ length: sensorCount }, (_, index) => index + 1);
  const hallLabels = sensorNumbers.map((number) => [`hall${number}_mt`, String(number)]);
  return [
    { title: "Position, mm", labels: { position_mm: "position", demand_mm: "demand" } },
    { title: "Following error, µm", labels: { error_um: "demand − position" } },
    { title: "Force, N", labels: { force_n: "force" } },
    { title: "Hall fields, mT", labels: Object.fromEntries(hallLabels) },
    {
      title: "Loop timing, µs",
      labels: { busy_us: "execution time", late_us: "latency", missed_ticks: "missed ticks" },
    },
    {
      title: "Collision score",
      labels: { collision_score: "alarm threshold 1" },
      requiresAccelerometer: true,
    },
  ];
}

function handleSelection(plot, onZoom) {
  const { left, width } = plot.select;
  if (width > MIN_SELECTION_PX) onZoom(plot.posToVal(left, "x"), plot.posToVal(left + width, "x"));
  plot.setSelect({ width: 0, height: 0 }, false);
}

// The stacked charts that share one time axis.
export class TimeCharts {
  constructor(container, sensorCount, { onZoom, onDoubleClick }) {
    this.sensorCount = sensorCount;
    this.markers = [];
    this.rangeS = [0, 1];
    container.replaceChildren();
    const definitions = getChartDefinitions(sensorCount);
    this.charts = definitions.map(({ title, labels, requiresAccelerometer = false }) => {
      const section = container.appendChild(document.createElement("section"));
      section.appendChild(document.createElement("h2")).textContent = title;
      const options = {
        height: 118,
        series: buildSeriesOptions(Object.values(labels), "s"),
        scales: { x: { time: false, range: () => this.rangeS } },
        cursor: {
          sync: { key: "time" },
          drag: { setScale: false },
          bind: { dblclick: () => onDoubleClick },
        },
        hooks: {
          setSelect: [(plot) => handleSelection(plot, onZoom)],
          draw: [(plot) => this.drawMarkers(plot)],
        },
      };
      const plotContainer = section.appendChild(document.createElement("div"));
      const plot = createResponsivePlot(options, plotContainer);
      return { plot, section, signalNames: Object.keys(labels), requiresAccelerometer };
    });
  }

  renderView(view, triggerTimeS) {
    this.rangeS = [view.from_s, view.to_s];
    this.markers = view.faults.map(([timeS]) => [timeS, FAULT_MARKER_COLOR]);
    if (triggerTimeS != null) this.markers.push([triggerTimeS, TRIGGER_MARKER_COLOR]);
    for (const { plot, section, signalNames, requiresAccelerometer } of this.charts) {
      section.hidden = requiresAccelerometer && !view.spectrum;
      plot.setData(["time_s", ...signalNames].map((name) => view.series[name]));
    }
  }

  drawMarkers(plot) {
    const { ctx, bbox } = plot;
    ctx.save();
    for (const [timeS, color] of this.markers) {
      if (timeS < this.rangeS[0] || timeS > this.rangeS[1]) continue;
      ctx.fillStyle = color;
      ctx.fillRect(plot.valToPos(timeS, "x", true), bbox.top, devicePixelRatio, bbox.height);
    }
    ctx.restore();
  }
}

export function createSpectrumChart(container) {
  const options = {
    height: 150,
    series: buildSeriesOptions(["x", "y", "z"], "Hz"),
    scales: { x: { time: false }, y: { distr: LOGARITHMIC_DISTRIBUTION } },
    cursor: { drag: { x: false } },
  };
  return createResponsivePlot(options, container);
}
