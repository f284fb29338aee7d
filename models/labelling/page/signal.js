// Draws a window's signal between its neighbours. Positions are in window lengths, from its start.

export const COLOURS = { x: "#d1495b", y: "#2a9d8f", z: "#30638e" };
// A panel spans at least `minRange`, so that noise is not magnified to look like movement.
const SENSORS = [{ prefix: "a", unit: "g", minRange: 2 }, { prefix: "g", unit: "°/s", minRange: 100 }];
const MARGIN = { left: 50, right: 12, bottom: 22, gap: 14 };

function chooseTickStep(range, ticks) {
  const power = 10 ** Math.floor(Math.log10(range / ticks));
  return power * [1, 2, 5, 10].find((factor) => power * factor >= range / ticks);
}

function drawLine(context, colour, width, points) {
  context.strokeStyle = colour;
  context.lineWidth = width;
  context.beginPath();
  points.forEach(([x, y]) => context.lineTo(x, y));
  context.stroke();
}

function drawPanel(context, signal, sensor, x, top, height, [selectionStart, selectionEnd]) {
  const columns = signal.channels.flatMap((name, column) => (name[0] === sensor.prefix ? [column] : []));
  const values = signal.segments.flatMap((segment) => columns.flatMap((column) => segment.values[column]));
  const low = Math.min(...values), high = Math.max(...values);
  const range = Math.max((high - low) * 1.15, sensor.minRange), floor = (low + high - range) / 2;
  const y = (value) => top + height * (1 - (value - floor) / range);
  const left = x(-signal.radius), step = chooseTickStep(range, 6);

  context.fillStyle = "#e9f1f8";
  context.fillRect(x(selectionStart), top, x(selectionEnd) - x(selectionStart), height);
  // A bar marks the windows that have a label already.
  context.fillStyle = "#edae49";
  for (const { start, end } of signal.segments.filter((segment) => !segment.is_open)) {
    context.fillRect(x(start), top, x(end) - x(start), 3);
  }
  context.fillStyle = "#66707d";
  context.textAlign = "right";
  for (let tick = Math.ceil(floor / step + 0.2); tick < (floor + range) / step - 0.2; tick++) {
    drawLine(context, "#e2e6eb", 1, [[left, y(tick * step)], [x(signal.radius + 1), y(tick * step)]]);
    context.fillText(`${+(tick * step).toFixed(2)} ${sensor.unit}`, left - 6, y(tick * step) + 4);
  }
  for (const column of columns) {
    let previous = null;
    for (const { start, end, values: all } of signal.segments) {
      const points = all[column].map((value, i, { length }) => [x(start + ((end - start) * i) / length), y(value)]);
      const joined = previous && Math.abs(previous.end - start) < 0.02 ? [previous.point] : [];
      const isSelected = start >= selectionStart && start < selectionEnd;
      context.globalAlpha = isSelected ? 1 : 0.45;
      drawLine(context, COLOURS[signal.channels[column][1]], isSelected && signal.radius < 10 ? 1.6 : 1.1, [...joined, ...points]);
      previous = { end, point: points.at(-1) };
    }
  }
  context.globalAlpha = 1;
}

// Returns the conversions between a position and its pixel.
export function drawSignal(canvas, signal, selection) {
  const { clientWidth: width, clientHeight: height } = canvas, scale = devicePixelRatio;
  Object.assign(canvas, { width: width * scale, height: height * scale });
  const context = canvas.getContext("2d");
  context.scale(scale, scale);
  context.font = "11px system-ui, sans-serif";
  context.lineJoin = "round";
  const pixelsPerWindow = (width - MARGIN.left - MARGIN.right) / (2 * signal.radius + 1);
  const x = (position) => MARGIN.left + (position + signal.radius) * pixelsPerWindow;
  const sensors = SENSORS.filter(({ prefix }) => signal.channels.some((name) => name[0] === prefix));
  const panelHeight = (height - MARGIN.bottom + MARGIN.gap) / sensors.length;
  sensors.forEach((sensor, row) => drawPanel(context, signal, sensor, x, row * panelHeight, panelHeight - MARGIN.gap, selection));
  context.textAlign = "center";
  const stepS = chooseTickStep((2 * signal.radius + 1) * signal.window_s, Math.max(width / 45, 2));
  const step = stepS / signal.window_s;
  for (let tick = Math.ceil(-signal.radius / step); tick * step <= signal.radius + 1; tick++) {
    context.fillText(`${+(tick * stepS).toFixed(2)} s`, Math.min(x(tick * step), width - 16), height - 5);
  }
  return { toPixel: x, toPosition: (pixel) => (pixel - MARGIN.left) / pixelsPerWindow - signal.radius };
}
