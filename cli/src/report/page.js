// Sorts the tables and draws the heat map. Text goes into the page through textContent alone.
"use strict";

const RAMP = [[240, 190, 70], [110, 190, 130], [48, 145, 185], [42, 70, 155], [45, 15, 85]];
const PATH_COLOURS = ["#3c9a7c", "#2f72b5", "#8a6bbf", "#7f8c99"];
const FALLBACK_COLOURS = ["#d9631e", "#c0392b", "#d6a419"];
const { labels, layers, paths } = JSON.parse(document.getElementById("data").textContent);
const canvas = document.getElementById("map");
const side = labels.length;
const extent = Math.min(512, Math.max(260, side * 64));
const step = extent / side;
const left = 28 + 8 * Math.max(...labels.map((label) => label.length));
const above = 40;

function sortBy(head) {
  const body = head.closest("table").tBodies[0];
  const isNumeric = head.classList.contains("n");
  const order = head.getAttribute("aria-sort");
  const sign = (order ? order === "descending" : !isNumeric) ? 1 : -1;
  const cell = (row) => row.cells[head.cellIndex];
  const compare = isNumeric
    ? (a, b) => (cell(a).dataset.n ?? -1) - (cell(b).dataset.n ?? -1)
    : (a, b) => cell(a).textContent.localeCompare(cell(b).textContent, "en", { numeric: true });
  body.append(...[...body.rows].sort((a, b) => sign * compare(a, b)));
  for (const other of head.parentNode.cells) other.removeAttribute("aria-sort");
  head.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
}

function showBytes(bytes) {
  const power = Math.floor(Math.log2(Math.max(bytes, 1)) / 10);
  const value = bytes / 1024 ** power;
  const digits = Number.isInteger(value) || value >= 99.95 ? value.toFixed(0) : value.toPrecision(3);
  return `${digits} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power]}`;
}

function rampColour(level) {
  const place = level * (RAMP.length - 1);
  const from = Math.min(Math.floor(place), RAMP.length - 2);
  return `rgb(${RAMP[from].map((it, i) => Math.round(it + (RAMP[from + 1][i] - it) * (place - from)))})`;
}

function swatch(background, className = "") {
  const element = Object.assign(document.createElement("i"), { className });
  element.style.background = background;
  return element;
}

const pathKinds = [...document.querySelectorAll(".path h3")].map((title, index) => {
  const isFallback = title.querySelector("em") !== null;
  const colours = isFallback ? FALLBACK_COLOURS : PATH_COLOURS;
  return {
    name: title.firstChild.textContent,
    mark: isFallback ? " (fallback)" : "",
    colour: colours[index % colours.length],
  };
});

// A view gives the legend, and for each cell that is in use a colour, a text and that text's colour.
function pathView() {
  return {
    legend: pathKinds.slice(0, 8).flatMap((it) => [swatch(it.colour), it.name + it.mark]),
    cell(from, to) {
      const kind = pathKinds[paths[from][to] - 1];
      return kind && [kind.colour, kind.name, "#fff"];
    },
  };
}

function trafficView({ count, bytes }) {
  const used = bytes.flatMap((row, from) => row.filter((_, to) => count[from][to]));
  const least = used.reduce((a, b) => Math.min(a, b));
  const most = used.reduce((a, b) => Math.max(a, b));
  // Nearly equal figures get nearly equal colours, since the scale spans a factor of ten at least.
  const span = Math.max(Math.log((most + 1) / (least + 1)), Math.LN10);
  const ramp = swatch(`linear-gradient(to right, ${RAMP.map((it) => `rgb(${it})`)})`, "ramp");
  return {
    legend: [showBytes(Math.min(least, Math.round(most / 10))), ramp, `${showBytes(most)}, logarithmic`],
    cell(from, to) {
      if (!count[from][to]) return null;
      const level = Math.max(0, 1 - Math.log((most + 1) / (bytes[from][to] + 1)) / span);
      return [rampColour(level), showBytes(bytes[from][to]), level > 0.45 ? "#fff" : "#000"];
    },
  };
}

function chosenLayer() {
  return document.querySelector("[name=layer]:checked").value;
}

function drawAxes(pen) {
  const stride = 2 ** Math.max(0, Math.ceil(Math.log2((left - 14) / step)));
  for (let index = 0; index < side; index += stride) {
    pen.textAlign = "center";
    pen.fillText(labels[index], left + (index + 0.5) * step, above - 9);
    pen.textAlign = "right";
    pen.fillText(labels[index], left - 6, above + (index + 0.5) * step);
  }
  pen.textAlign = "center";
  pen.fillText("to", left + extent / 2, 10);
  pen.rotate(-Math.PI / 2);
  pen.fillText("from", -above - extent / 2, 8);
}

function draw() {
  const layer = chosenLayer();
  const view = layer === "paths" ? pathView() : trafficView(layers[layer]);
  const theme = getComputedStyle(document.documentElement);
  const [width, zoom] = [left + extent + 12, Math.max(2, Math.ceil(devicePixelRatio))];
  canvas.width = width * zoom;
  canvas.height = (above + extent + 6) * zoom;
  canvas.style.width = `${width}px`;
  const pen = canvas.getContext("2d");
  pen.scale(zoom, zoom);
  Object.assign(pen, { font: "12px system-ui, sans-serif", textAlign: "center", textBaseline: "middle" });
  // The darkest cells need a light ground in a dark theme too.
  pen.fillStyle = "#f3f5f7";
  pen.fillRect(left, above, extent, extent);
  const edge = (index) => Math.round(index * step * zoom) / zoom;
  const gap = step >= 12 ? 1 : 0;
  for (let from = 0; from < side; from++) {
    for (let to = 0; to < side; to++) {
      const [colour, text, ink] = view.cell(from, to) ?? [];
      if (!colour) continue;
      const [x, y] = [left + edge(to), above + edge(from)];
      pen.fillStyle = colour;
      pen.fillRect(x, y, edge(to + 1) - edge(to) - gap, edge(from + 1) - edge(from) - gap);
      if (step < 60) continue;
      pen.fillStyle = ink;
      pen.fillText(text, x + step / 2, y + step / 2);
    }
  }
  pen.fillStyle = theme.getPropertyValue("--faint");
  drawAxes(pen);
  document.getElementById("scale").replaceChildren(...view.legend);
  document.querySelectorAll(".largest").forEach((it, index) => (it.hidden = String(index) !== layer));
}

function describeCell(event) {
  const box = canvas.getBoundingClientRect();
  const shrink = parseFloat(canvas.style.width) / box.width;
  const to = Math.floor(((event.clientX - box.left) * shrink - left) / step);
  const from = Math.floor(((event.clientY - box.top) * shrink - above) / step);
  if (!(from in labels && to in labels)) return;
  const [layer, kind] = [layers[chosenLayer()], pathKinds[paths[from][to] - 1]];
  const amount = layer
    ? `: ${showBytes(layer.bytes[from][to])}, count ${layer.count[from][to].toLocaleString("en")}`
    : "";
  document.getElementById("cell").textContent =
    `From ${labels[from]} to ${labels[to]}${amount}\nPath: ${kind ? kind.name + kind.mark : "none of Tagwire's"}`;
}

for (const head of document.querySelectorAll("th")) head.addEventListener("click", () => sortBy(head));
if (canvas) {
  document.querySelector(".choices").addEventListener("change", draw);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
  canvas.addEventListener("pointermove", describeCell);
  canvas.addEventListener("pointerdown", describeCell);
  draw();
}
