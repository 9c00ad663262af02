// Draws the panels and marks of plots.py with Plotly. A notebook runs this once for each result that it shows.
(() => {
  "use strict";
  const ARRAYS = {
    int8: Int8Array, uint8: Uint8Array, int16: Int16Array, uint16: Uint16Array,
    int32: Int32Array, float32: Float32Array, float64: Float64Array,
  };
  // A trace is drawn as at most this many strokes, which is more than a plot has pixels.
  const STROKES = 1500;
  const INK = "#30363d";

  function unpack(text) {
    const binary = atob(text), bytes = new Uint8Array(binary.length);
    for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
    return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
  }

  async function loadPlotly(packed) {
    const script = document.createElement("script"), theirs = window.Plotly;
    // A notebook may have a module loader, and a Plotly of its own.
    script.textContent = `((define, module, exports) => {${await unpack(packed).text()}\n})();`;
    document.head.append(script);
    const ours = window.Plotly;
    window.Plotly = theirs ?? ours;
    return ours;
  }

  // Plotly reads tags and entities in every text.
  const plain = (text) =>
    text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;").replaceAll("\n", "<br>");
  // A long name keeps its end, which tells signals apart.
  const short = (name) => name.replace(/^.{2,}(.{43})$/gm, "…$1");
  const list = (value) => (value?.length === undefined ? value : Array.from(value));

  // Where a trace's stored value lies. Both extremes of a bin lie in its middle.
  const placeOf = (t, i) => t.first + t.step * (t.bin > 1 ? (i >> 1) * t.bin + (t.bin - 1) / 2 : i);
  const indexOf = (t, x) => ((x - t.first) / t.step) * (t.bin > 1 ? 2 / t.bin : 1);

  // The part of a trace between two places, with the lowest and highest value of each stroke.
  function visible(trace, range) {
    const { values } = trace, x = [], y = [];
    const [from, to] = range ? range.map((place) => indexOf(trace, place)).sort((a, b) => a - b) : [0, Infinity];
    const first = Math.max(0, Math.floor(from) - 3), end = Math.min(values.length, Math.ceil(to) + 4);
    const size = end - first > 2 * STROKES ? Math.ceil((end - first) / STROKES) : 1;
    for (let start = first; start < end; start += size) {
      let low = start, high = start;
      for (let i = start + 1, stop = Math.min(end, start + size); i < stop; i++) {
        if (values[i] < values[low] || Number.isNaN(values[low])) low = i;
        if (values[i] > values[high] || Number.isNaN(values[high])) high = i;
      }
      for (const i of low === high ? [low] : [Math.min(low, high), Math.max(low, high)]) {
        x.push(placeOf(trace, i));
        y.push(values[i] * trace.scale + trace.offset);
      }
    }
    const samples = trace.bin > 1 ? Math.ceil(size / 2) * trace.bin : size;
    return { x, y, samples, mode: samples === 1 && x.length < 100 ? "lines+markers" : "lines" };
  }

  // What each kind of mark adds to Plotly's figure.
  const DRAW = {
    Trace(m, { add }) {
      const { x, y, mode } = visible(m);
      add({ x, y, mode, line: { color: m.colour, width: 1, simplify: false }, marker: { size: 4 } }, m);
    },
    Line(m, { add }) {
      const line = { color: m.colour, width: m.width, dash: m.dash, shape: m.steps ? "hv" : "linear" };
      add({ x: m.x, y: m.y, mode: m.dots ? "lines+markers" : "lines", line, marker: { size: 5 } });
    },
    Points(m, { add }) {
      const marker = { color: m.colour, symbol: m.symbol, size: list(m.size), line: { width: +m.symbol.endsWith("open") } };
      const error = m.error ? { error_y: { array: m.error, color: m.colour, thickness: 1, width: 0 } } : {};
      add({ x: m.x, y: m.y, mode: "markers", marker, text: m.labels.map(plain), ...error });
    },
    Band(m, { add }) {
      const edge = { x: m.x, mode: "lines", line: { width: 0, color: m.colour } };
      add({ ...edge, y: m.low, showlegend: false });
      // A fill ignores the curve's opacity.
      const alpha = Math.round(255 * m.opacity).toString(16).padStart(2, "0");
      add({ ...edge, y: m.high, opacity: 1, fill: "tonexty", fillcolor: m.colour.replace(/^#\w{6}$/, `$&${alpha}`) });
    },
    Level(m, { shape, x, y }) {
      const place = m.x === null
        ? { xref: `${x} domain`, x0: 0, x1: 1, yref: y, y0: m.y, y1: m.y }
        : { yref: `${y} domain`, y0: 0, y1: 1, xref: x, x0: m.x, x1: m.x };
      shape({ type: "line", line: { color: m.colour, width: 1, dash: m.dash }, ...place });
    },
    Bars(m, { add }) {
      const [x, y] = m.horizontal ? [m.lengths, m.places] : [m.places, m.lengths];
      add({
        type: "bar", x, y, base: list(m.base), width: m.width, orientation: m.horizontal ? "h" : "v",
        marker: { color: m.colour, line: { width: 0 } }, text: m.labels.map(plain), textposition: "outside",
        textfont: { size: 10 }, constraintext: "none", cliponaxis: false,
        hovertemplate: "%{value:.4~g}<extra>%{fullData.name}</extra>",
      });
    },
    Cells(m, { add, key }) {
      const count = m.colours.length, classed = m.classes.length > 0;
      const present = new Set(m.values.flatMap((row) => Array.from(row).filter(Number.isFinite)));
      const [zmin, zmax] = classed ? [0, count - 1] : [Math.min, Math.max].map((extreme, i) =>
        m.limits[i] ?? [...present].reduce((a, b) => extreme(a, b), [...present][0] ?? (m.limits[0] ?? 0) + i));
      const infinite = new Map([[Infinity, zmax], [-Infinity, zmin], [NaN, null]]);
      const z = m.values.map((row) => Array.from(row, (value) => (infinite.has(value) ? infinite.get(value) : value)));
      const ticks = m.ticks && { tickvals: m.ticks.map(([at]) => at), ticktext: m.ticks.map(([, text]) => plain(text)) };
      add({
        type: "heatmap", z, zmin, zmax, x: list(m.x), y: list(m.y), xgap: m.gaps[0], ygap: m.gaps[1], hoverongaps: false,
        colorscale: m.colours.map((colour, i) => [i / (count - 1), colour]), showscale: !classed, showlegend: false,
        colorbar: { title: { text: plain(m.name) }, thickness: 12, outlinewidth: 0, ypad: 0, ...ticks },
        ...(m.labels.length && { text: m.labels.map((row) => row.map(plain)), texttemplate: "%{text}", textfont: { size: 11 } }),
        ...(classed && { hovertext: z.map((row) => row.map((i) => plain(m.classes[i] ?? ""))), hoverinfo: "x+y+text" }),
      });
      m.classes.forEach((name, i) => present.has(i) && key(name, m.colours[i]));
    },
    Spans(m, { shape, x, y, height }) {
      const [low, high] = m.shade ? [0, 1] : [1 + 2 / height, 1 + 12 / height];
      const path = Array.from(m.firsts, (a, i) => `M${a},${low}L${m.ends[i]},${low}L${m.ends[i]},${high}L${a},${high}Z`);
      const line = { width: m.shade ? 1.5 : 0, color: "white" };
      if (path.length) {
        shape({ type: "path", path: path.join(""), xref: x, yref: `${y} domain`, fillcolor: m.colour, line, layer: "below" });
      }
    },
    Text(m, { layout, x, y }) {
      layout.annotations.push({
        text: plain(m.text), showarrow: false, font: { size: m.size, color: m.colour }, align: m.anchor,
        x: m.x, xref: x, xanchor: m.anchor, yanchor: "bottom",
        ...(m.y === null ? { y: 1, yref: `${y} domain` } : { y: m.y, yref: y, yshift: 4 }),
      });
    },
  };

  // The rows that each kind of mark adds to the saved table.
  const pairs = (x, more) => Array.from(x, (place, i) => ({ x: place, ...more(i) }));
  const ROWS = {
    *Trace(m) {
      const value = (i) => +(m.values[i] * m.scale + m.offset).toPrecision(m.values instanceof Float32Array ? 9 : 15);
      for (let i = 0; m.bin === 1 && i < m.values.length; i++) yield { x: placeOf(m, i), y: value(i) };
      for (let i = 0; m.bin > 1 && i < m.values.length; i += 2) {
        const x = m.first + (m.step * m.bin * i) / 2, both = [value(i), value(i + 1)];
        yield { x, x_end: x + m.step * m.bin, low: Math.min(...both), high: Math.max(...both) };
      }
    },
    Line: (m) => pairs(m.x, (i) => ({ y: m.y[i] })),
    Points: (m) => pairs(m.x, (i) => ({ y: m.y[i], error: m.error?.[i], label: m.labels[i] })),
    Band: (m) => pairs(m.x, (i) => ({ low: m.low[i], high: m.high[i] })),
    Level: (m) => [{ x: m.x, y: m.y }],
    Bars: (m) => Array.from(m.places, (place, i) => ({ [m.horizontal ? "y" : "x"]: place, value: m.lengths[i] })),
    Cells: (m) => m.values.flatMap((row, r) => Array.from(row, (value, c) => ({
      x: m.x?.[c] ?? c, x_end: m.x?.[c + 1], y: m.y?.[r] ?? r, y_end: m.y?.[r + 1],
      value: m.classes[value] ?? value, label: m.labels[r]?.[c],
    })).filter(({ value }) => value !== null && !Number.isNaN(value))),
    Spans: (m) => pairs(m.firsts, (i) => ({ x_end: m.ends[i] })),
    Text: (m) => [{ x: m.x, y: m.y, label: m.text }],
  };
  const COLUMNS = ["panel", "series", "x", "x_end", "y", "y_end", "low", "high", "error", "value", "label"];

  function cell(value) {
    if (typeof value !== "string") return value === undefined || value === null || Number.isNaN(value) ? "" : value;
    // A spreadsheet would run what begins as a formula does.
    return `"${(/^[=+\-@\t\r]/.test(value) ? "'" : "") + value.replaceAll('"', '""')}"`;
  }

  function table(panels) {
    function* rows() {
      for (const [number, panel] of panels.entries()) {
        // Where every row or column has a name, that stands for its number.
        const [xs, ys] = ["x", "y"].map((name) => (panel[name] ?? panels[0][name]).ticks ?? [])
          .map((ticks) => new Map(ticks.every(([at], i) => at === i) ? ticks : []));
        for (const [index, mark] of panel.marks.entries()) {
          for (const row of ROWS[mark.kind](mark)) {
            row.series = mark.name || `${mark.kind.toLowerCase()} ${index + 1}`;
            if (panels.length > 1) row.panel = number + 1;
            if (xs.size && row.x !== null) row.x = xs.get(Math.round(row.x)) ?? row.x;
            if (ys.size && row.y !== null) row.y = ys.get(Math.round(row.y)) ?? row.y;
            yield row;
          }
        }
      }
    }
    const used = new Set(["series"]), parts = [];
    for (const row of rows()) for (const name in row) if (row[name] !== undefined && row[name] !== null) used.add(name);
    const columns = COLUMNS.filter((name) => used.has(name));
    let lines = [columns.join(",") + "\n"];
    for (const row of rows()) {
      if (lines.push(columns.map((name) => cell(row[name])).join(",") + "\n") > 65536) {
        parts.push(lines.join(""));
        lines = [];
      }
    }
    return new Blob([...parts, ...lines], { type: "text/csv" });
  }

  function axisOf(given) {
    const axis = typeof given === "string" ? { title: given, limits: [null, null], ticks: null } : given;
    const limits = axis.limits.map((limit) => (axis.log && limit !== null ? Math.log10(limit) : limit));
    const drawn = axis.ticks === null || axis.ticks.length > 0;
    return {
      title: { text: plain(axis.title), standoff: 8 }, type: axis.log ? "log" : "linear", automargin: true,
      showgrid: false, zeroline: false, showline: !axis.ticks, linecolor: INK, ticks: axis.ticks ? "" : "outside",
      showticklabels: drawn, separatethousands: true, exponentformat: "e", minexponent: 9,
      ...(axis.log && { dtick: "D2", minorloglabels: "complete", tickformat: ",.9~g" }),
      ...(axis.top && { side: "top", tickangle: 0 }),
      ...(limits.some((limit) => limit !== null) && { range: limits }),
      ...(axis.limits[0] === 0 && { rangemode: "tozero" }),
      ...(axis.ticks && {
        tickvals: axis.ticks.map(([at]) => at), ticktext: axis.ticks.map(([, text]) => plain(short(text))),
        tickfont: { size: 11 }, ticklabelstandoff: 4,
      }),
    };
  }

  function figureOf({ panels, colours }, height) {
    const data = [], traces = [], whole = [], named = new Set();
    const layout = {
      height, shapes: [], annotations: [], barmode: "overlay", hovermode: "closest", hoverlabel: { namelength: -1 },
      font: { family: "system-ui, sans-serif", size: 12, color: INK }, margin: { l: 50, r: 16, t: 40, b: 20 },
      legend: { orientation: "h", x: 0.5, xanchor: "center", y: 0, yref: "container", yanchor: "bottom", traceorder: "normal" },
      modebar: { bgcolor: "rgba(0,0,0,0)", color: "#8c96a0", activecolor: INK },
    };
    const stacked = panels.some((panel) => panel.below), total = panels.reduce((sum, panel) => sum + panel.size, 0);
    const gaps = panels.map((panel, i) => (!i ? 0 : stacked ? (panel.x === null ? 44 : 64) / height : panel.y === null ? 0.03 : 0.1));
    const room = 1 - gaps.reduce((a, b) => a + b);
    let edge = 0;
    panels.forEach((panel, index) => {
      const start = edge + gaps[index], suffix = index ? index + 1 : "", [x, y] = [`x${suffix}`, `y${suffix}`];
      edge = Math.min(1, start + (room * panel.size) / total);
      const domains = stacked ? { x: [0, 1], y: [1 - edge, 1 - start] } : { x: [start, edge], y: [0, 1] };
      for (const [name, anchor] of [["x", y], ["y", x]]) {
        const axis = { ...axisOf(panel[name] ?? panels[0][name]), anchor, domain: domains[name] };
        if (panel[name] === null) Object.assign(axis, { matches: name, range: layout[`${name}axis`].range?.slice() });
        if (panel[name] === null && name === "y") Object.assign(axis, { title: {}, showticklabels: false });
        if (name === "x" && panels[index + 1]?.x === null) axis.title = {};
        if (panel[name]?.whole || (name === "x" && panel.marks.some((m) => Number.isInteger(m.step)))) {
          whole.push(`${name}axis${suffix}`);
        }
        layout[`${name}axis${suffix}`] = axis;
      }
      let next = 0;
      panel.marks.forEach((mark, number) => {
        mark.colour ||= ["Level", "Text"].includes(mark.kind) ? INK : colours[next++ % colours.length];
        // Marks of one name have one entry in the legend, which hides them together.
        const entry = (name, shown = true) => {
          const showlegend = shown && name !== "" && !named.has(name);
          if (showlegend) named.add(name);
          return { name: plain(name), legendgroup: name || `${index} ${number}`, showlegend };
        };
        DRAW[mark.kind](mark, {
          layout, x, y, height: (height - 100) * (domains.y[1] - domains.y[0]),
          add(drawn, trace) {
            if (trace) traces.push({ trace, index: data.length, axis: `xaxis${suffix}` });
            const common = { type: "scatter", xaxis: x, yaxis: y, opacity: mark.opacity };
            data.push({ ...common, ...entry(mark.name, drawn.showlegend), ...drawn });
          },
          shape: (drawn) => layout.shapes.push({ opacity: mark.opacity, ...entry(mark.name), ...drawn }),
          key(name, color) {
            const marker = { color, symbol: "square", size: 12 };
            data.push({ x: [null], y: [null], xaxis: x, yaxis: y, mode: "markers", marker, ...entry(name) });
          },
        });
      });
      // A trace fills its panel, and the whole of it is what a double click returns to.
      const own = panel.marks.filter((mark) => mark.kind === "Trace" && mark.values.length > 1);
      if (own.length && panel.x !== null && !layout[`xaxis${suffix}`].range) {
        const ends = own.flatMap((trace) => [trace.first, placeOf(trace, trace.values.length - 1) + (trace.step * (trace.bin - 1)) / 2]);
        layout[`xaxis${suffix}`].range = [Math.min(...ends), Math.max(...ends)];
      }
    });
    layout.showlegend = named.size > 0;
    return { data, layout, traces, whole };
  }

  async function draw(Plotly, element) {
    const buffer = await unpack(element.dataset.arrays).arrayBuffer();
    const described = JSON.parse(element.dataset.panels, (_, value) =>
      value?.array ? new ARRAYS[value.array](buffer, value.at, value.length) : value);
    const [area, status, save] = [".plot", ".shown", ".save"].map((name) => element.querySelector(name));
    const { data, layout, traces, whole } = figureOf(described, +element.dataset.height);
    const filename = element.dataset.title.replace(/[^\p{L}\p{N}]+/gu, "-").toLowerCase();
    area.textContent = "";
    await Plotly.newPlot(area, data, layout, {
      responsive: true, displaylogo: false, typesetMath: false, doubleClick: "reset", showTips: false,
      modeBarButtons: [["zoom2d", "pan2d", "zoomIn2d", "zoomOut2d", "resetScale2d", "toImage"]],
      toImageButtonOptions: { filename, scale: 2 },
    });

    const rangeOf = (axis) => area.layout[area.layout[axis].matches ? `${axis[0]}axis` : axis].range;
    let drawnRanges;
    async function follow() {
      const ranges = JSON.stringify([...traces.map(({ axis }) => axis), ...whole].map(rangeOf));
      if (ranges === drawnRanges || !(whole.length || traces.length)) return;
      drawnRanges = ranges;
      const parts = traces.map(({ trace, axis }) => visible(trace, rangeOf(axis)));
      const samples = Math.max(1, ...parts.map((part) => part.samples));
      status.textContent = samples > 1 ? `Drawn: the lowest and highest of every ${samples.toLocaleString("en")} samples.` : "";
      const ticks = {};
      for (const axis of whole) {
        const [a, b] = rangeOf(axis), few = Math.abs(b - a) < 10;
        Object.assign(ticks, { [`${axis}.tickmode`]: few ? "linear" : "auto", [`${axis}.dtick`]: few ? 1 : null });
      }
      const changed = traces.length ? Object.fromEntries(["x", "y", "mode"].map((key) => [key, parts.map((part) => part[key])])) : {};
      await Plotly.update(area, changed, ticks, traces.map(({ index }) => index));
    }
    // With a view box, the drawing shrinks to the width of the paper.
    function fitPaper() {
      for (const svg of area.querySelectorAll("svg.main-svg")) {
        const size = ["width", "height"].map((name) => svg.getAttribute(name));
        svg.setAttribute("viewBox", `0 0 ${size.join(" ")}`);
        area.style.setProperty("--shape", size.join(" / "));
      }
    }
    area.on("plotly_relayout", follow);
    area.on("plotly_afterplot", fitPaper);
    await follow();
    fitPaper();
    save.hidden = false;
    save.onclick = () => {
      const href = URL.createObjectURL(table(described.panels));
      Object.assign(document.createElement("a"), { href, download: `${filename}.csv` }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60000);
    };
  }

  for (const report of document.querySelectorAll(".sidelab[data-plotly]")) {
    window.sidelabPlotly ??= loadPlotly(report.dataset.plotly);
    delete report.dataset.plotly;
    for (const element of report.querySelectorAll("figure")) {
      window.sidelabPlotly.then((Plotly) => draw(Plotly, element)).then(
        () => (element.dataset.state = "drawn"),
        (error) => {
          element.dataset.state = "failed";
          element.querySelector(".shown").textContent = `This plot could not be drawn: ${error}`;
        },
      );
    }
  }
})();
