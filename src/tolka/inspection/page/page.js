// Draws the report from the figures in the page. Text only ever becomes text nodes and attributes.
const report = JSON.parse(document.getElementById("figures").textContent);
const packed = Uint8Array.from(atob(report.weights), (character) => character.charCodeAt(0));
const unpacking = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
const roots = new Uint8Array(await new Response(unpacking).arrayBuffer()); // 255 times each weight's square root.

const KINDS = { encoder: "Encoder", causal: "Decoder", cross: "Cross-attention" };
const BLUE = [59, 130, 246], ORANGE = [232, 131, 12];
const MOST_LABELS = 32;

// Elements and numbers

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}
const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const put = (element, ...children) => (element.replaceChildren(), fill(element, {}, children));
const note = (...text) => html("p", { class: "note" }, text);
const card = (title, ...content) => html("div", { class: "card" }, html("h3", {}, title), content);
const cards = (...content) => html("div", { class: "cards" }, content);
const range = (count) => [...Array(count).keys()];
const whole = (number) => number.toLocaleString("en");
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
const percent = (share) => (share === null ? "NaN" : `${Math.round(100 * share)}%`);
const layerOf = (site) => site.replace(/^\w+\.(\d+)\.\w+\.?/, "$1 ").trim();
const visible = (piece) => piece.replace(/^[▁Ġ]/, "␣");
const onResize = (element, draw) => new ResizeObserver(draw).observe(element);

function figure(number) {
  if (number === null) return "NaN";
  const size = Math.abs(number);
  return size && (size < 1e-4 || size >= 1e12) ? number.toExponential(1).replace(".0", "") : compact(number);
}

function tabs(labels, choose) {
  const press = (key) => buttons.forEach((each) => each.setAttribute("aria-pressed", each.value === key));
  const buttons = Object.entries(labels).map(([value, label]) =>
    html("button", { value, onclick: () => (press(value), choose(value)) }, label));
  press(buttons[0].value);
  return html("div", { class: "tabs" }, buttons);
}

function heatMap(values, columns) {
  const canvas = html("canvas", { width: columns, height: values.length / columns });
  const image = new ImageData(columns, canvas.height);
  values.forEach((value, at) => {
    image.data.set(value < 0 ? ORANGE : BLUE, 4 * at);
    image.data[4 * at + 3] = 255 * Math.abs(value);
  });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

const ranking = (entries) => html("div", { class: "ranking" }, entries.map(([label, share]) =>
  [html("bdi", {}, label), html("i", { style: `width: ${100 * share}%` }), html("span", {}, percent(share))]));

// Sentences

/** A text whose tokens can be pointed at. `point(index, pinned)` hears of it, and of null when the pointer leaves. */
function tokenText(text, tokens, point) {
  const characters = [...text], parts = [], labels = [], spans = []; // The offsets count code points.
  let done = 0;
  tokens.forEach(({ piece, start, end }, index) => {
    if (start < end && end <= done) return void (spans.push(spans.at(-1)), labels.push(labels.at(-1))); // A character's later byte.
    const own = characters.slice(Math.max(start, done), end).join(""), word = own.trim();
    const blank = !word && /^[▁Ġ]$/.test(piece); // A token that is only the space before a word.
    labels.push(word || visible(piece.replace(/^[▁Ġ](?=.)/, "")));
    const span = html("span", { class: word || blank ? "token" : "token mark", title: piece }, blank ? " " : labels[index]);
    if (!word && !blank) span.dir = "ltr";
    fill(span, { onpointerenter: () => point(index, false), onclick: () => point(index, true) }, []);
    const spaced = (word && /^\s/.test(own)) || (!word && /^[▁Ġ]./.test(piece));
    parts.push(characters.slice(done, start).join(""), spaced && " ", span, /\S\s+$/.test(own) && " ");
    done = Math.max(done, end);
    spans.push(span);
  });
  const element = html("div", { class: "text", tabindex: 0, onpointerleave: () => point(null) }, parts, characters.slice(done).join(""));
  element.dir = html("bdi", {}, text).matches(":dir(rtl)") ? "rtl" : "ltr"; // By the text, not by the marks around it.
  element.onkeydown = (event) => {
    const step = { ArrowRight: 1, ArrowLeft: -1 }[event.key] * (element.dir === "rtl" ? -1 : 1);
    if (!step) return;
    event.preventDefault();
    const next = spans[step > 0 ? "findLastIndex" : "findIndex"]((span) => span.classList.contains("chosen")) + step;
    point(Math.min(Math.max(next, 0), spans.length - 1), true);
  };
  const members = Map.groupBy(spans.keys(), (index) => spans[index]);
  const mark = (isChosen, weight = () => 0) => members.forEach((indices, span) => {
    span.classList.toggle("chosen", indices.some(isChosen));
    span.style.setProperty("--weight", Math.max(...indices.map(weight)));
  });
  return { element, spans, labels, mark };
}

function curve(frame, from, to, attributes) {
  const [origin, top, bottom] = [frame, from, to].map((each) => each.getBoundingClientRect());
  const [x1, x2] = [top, bottom].map((box) => box.left + box.width / 2 - origin.left);
  const y1 = top.bottom - origin.top + 2, y2 = bottom.top - origin.top - 2, middle = (y1 + y2) / 2;
  return svg("path", { d: `M${x1} ${y1}C${x1} ${middle} ${x2} ${middle} ${x2} ${y2}`, ...attributes });
}

/** The mean of some heads, each a map and an index in it. */
function meanOf(heads) {
  const [, rows, columns] = heads[0][0].shape, mean = new Float32Array(rows * columns);
  for (const [{ offset }, head] of heads) {
    for (let at = 0, from = offset + head * mean.length; at < mean.length; at++) mean[at] += (roots[from + at] / 255) ** 2 / heads.length;
  }
  return mean;
}

function explorer(sentence, kind) {
  const { text, source, translation, target } = sentence, maps = sentence.maps.filter((map) => map.kind === kind);
  if (!maps.length) return note("Pruning has left no such heads.");
  const read = [{ piece: sentence.start, start: 0, end: 0 }, ...target.slice(0, -1)];
  const sides = {
    encoder: [[text, source], [text, source]],
    causal: [[translation, target], [translation, read]],
    cross: [[translation, target], [text, source]],
  }[kind];
  const [rows, columns] = sides.map(([, tokens]) => tokens.length);
  let pinned = { side: 0, index: Math.max(0, sides[0][1].findIndex(({ start, end }) => start < end)) }, focus = pinned;
  const pointer = (side) => (index, pin) => {
    focus = index === null ? pinned : { side, index };
    if (pin) pinned = focus;
    draw();
  };
  const texts = sides.map((side, at) => tokenText(...side, pointer(at)));

  const cells = [], headsOf = (map) => range(map.shape[0]).map((head) => [map, head]);
  function cell(name, heads) {
    const weights = meanOf(heads), word = html("bdi"), share = html("span");
    const button = html("button", { title: name, onclick: () => choose(made) }, heatMap(weights.map(Math.sqrt), columns), word, share);
    const made = { name, weights, word, share, button };
    cells.push(made);
    return html("td", {}, button);
  }
  const most = sentence.averaged ? 0 : Math.max(...maps.map((map) => map.shape[0]));
  const table = html("table", { style: `--columns: ${most + 1}` },
    html("tr", {}, html("th", {}, "Layer"), html("th", {}, "Mean"), range(most).map((head) => html("th", {}, `Head ${head}`))),
    maps.map((map, _, __, layer = layerOf(map.site)) => html("tr", {},
      html("th", {}, layer),
      cell(`Layer ${layer}, mean of its heads`, headsOf(map)),
      most > 0 && headsOf(map).map((head) => cell(`Layer ${layer}, head ${head[1]}`, [head])))),
    html("tr", {}, html("th", {}, "All"), cell("Mean of all heads", maps.flatMap(headsOf))));

  const lines = svg("svg"), frame = html("div", { class: "linked" }, lines, texts.map((each) => each.element));
  const strongest = html("div", { id: "strongest", "aria-live": "polite" }), cursor = html("div", { class: "cursor" });
  const rowAt = (event) => Math.min(rows - 1, Math.max(0, Math.floor((event.offsetY / plot.clientHeight) * rows)));
  const plot = html("div", {
    class: "plot",
    onpointermove: (event) => pointer(0)(rowAt(event), false),
    onclick: (event) => pointer(0)(rowAt(event), true),
    onpointerleave: () => pointer(0)(null),
  });
  const labels = (side, classes) => html("div", { class: classes },
    Math.max(rows, columns) <= MOST_LABELS && texts[side].labels.map((label) => html("bdi", {}, label)));
  let chosen;

  function choose(each) {
    chosen = each;
    for (const other of cells) other.button.setAttribute("aria-pressed", other === each);
    put(plot, heatMap(each.weights.map(Math.sqrt), columns), cursor);
    draw();
  }

  function draw() {
    const { side, index } = focus, [own, other] = side ? texts.toReversed() : texts;
    const along = ({ weights }) => other.spans.map((_, at) => weights[side ? at * columns + index : index * columns + at]);
    const ranked = (shares) => [...shares.keys()].sort((one, two) => shares[two] - shares[one]);
    const shares = along(chosen), best = ranked(shares);
    own.mark((at) => at === index);
    other.mark(() => false, (at) => shares[at] ** 0.7);
    put(lines, best.slice(0, 12).filter((at) => shares[at] > 0.02).map((at) => {
      const ends = side ? [other.spans[at], own.spans[index]] : [own.spans[index], other.spans[at]];
      return curve(frame, ...ends, { "stroke-width": 0.5 + 9 * shares[at], opacity: 0.25 + 0.6 * shares[at] });
    }));
    const word = ["“", html("bdi", {}, own.labels[index]), "”"];
    const heading = side ? [word, " is looked at from"] : kind === "encoder" ? [word, " looks at"] : ["writing ", word, ", it looks at"];
    put(strongest, html("h3", {}, `${chosen.name}: `, heading), ranking(best.slice(0, 3).map((at) => [other.labels[at], shares[at]])));
    cursor.style = side ? `inset-block: 0; left: ${100 * index / columns}%; width: ${100 / columns}%`
      : `inset-inline: 0; top: ${100 * index / rows}%; height: ${100 / rows}%`;
    for (const each of cells) {
      const its = along(each), top = its.indexOf(Math.max(...its));
      put(each.word, other.labels[top]);
      put(each.share, percent(its[top]));
      each.button.style.setProperty("--weight", other.spans[top].classList.contains("mark") ? 0 : its[top]);
    }
  }

  choose(cells.at(-1));
  onResize(frame, draw);
  return html("div", { class: "explorer" }, frame,
    html("div", {}, strongest, html("div", { class: "matrix" }, labels(0, "labels"), plot, labels(1, "labels across"))),
    html("div", {}, html("h3", {}, "Each head's strongest token"), html("div", { id: "grid", class: "scroll" }, table),
      sentence.averaged && note("To keep this page small, it has only each layer's mean. --json has every head.")));
}

function alignment({ text, translation, alignment: links }) {
  const lines = svg("svg"), wordsOf = (side) => [...new Set(links.map((link) => link[2 * side]))].sort((a, b) => a - b);
  const words = [0, 1].map(wordsOf), joined = links.map((link) => words.map((starts, side) => starts.indexOf(link[2 * side])));
  let lit = [];
  const texts = [text, translation].map((each, side) => tokenText(
    each,
    words[side].map((start) => ({ piece: "", start, end: links.find((link) => link[2 * side] === start)[2 * side + 1] })),
    (index) => ((lit = joined.filter((link) => link[side] === index)), draw())));
  const frame = html("div", { class: "linked" }, lines, texts.map((each) => each.element));
  function draw() {
    texts.forEach((each, side) => each.mark((at) => lit.some((link) => link[side] === at)));
    put(lines, joined.map((link) =>
      curve(frame, texts[0].spans[link[0]], texts[1].spans[link[1]], { class: lit.includes(link) ? "chosen" : "" })));
  }
  onResize(frame, draw);
  return fill(card("Word alignment", html("div", { class: "scroll" }, frame)), { id: "alignment" }, []);
}

function predictions({ translation, target, predictions: steps }) {
  const chances = steps.map((step) => step.probability ?? 0), choices = html("div");
  let pinned = chances.indexOf(Math.min(...chances));
  const words = tokenText(translation, target, (index, pin) => (pin && (pinned = index), draw(index ?? pinned)));
  function draw(index) {
    words.mark((at) => at === index, (at) => 0.7 * (1 - chances[at]));
    const pieces = [[target[index].piece, steps[index].probability], ...steps[index].runners_up];
    put(choices, ranking(pieces.map(([piece, chance]) => [visible(piece), chance])));
  }
  draw(pinned);
  const hint = note("The redder a token, the less sure the model was. Point at one to see its runners-up.");
  return fill(card("Probabilities", words.element, choices, hint), { id: "predictions" }, []);
}

function sentences() {
  const explored = html("div"), below = html("div");
  let sentence = report.sentences[0], kind = "encoder";
  const explore = () => put(explored, explorer(sentence, kind));
  const show = () => (explore(), put(below, alignment(sentence), predictions(sentence)));
  const onchange = (event) => ((sentence = report.sentences[event.target.selectedIndex]), show());
  const options = report.sentences.map((each) => html("option", { dir: "auto" }, each.text));
  show();
  below.className = "cards stacked";
  return [
    note("Point at a word to see where it looks, and click to hold it. Choose a layer or a head in the table."),
    html("div", { class: "card", id: "explorer" }, html("div", { class: "bar" },
      tabs(KINDS, (chosen) => ((kind = chosen), explore())),
      options.length > 1 && html("select", { "aria-label": "Sentence", onchange }, options)), explored),
    below,
  ];
}

// Charts

function ticks(low, high, most) {
  const rough = (high - low) / most, unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((each) => each * unit >= rough), first = Math.floor(low / step);
  return range(Math.ceil(high / step) - first + 1).map((at) => Number(((first + at) * step).toPrecision(12)));
}

/** Each series has a name, a tint and points. The legend shows the values under the pointer, or else the last. */
function chart(title, series, { log = false, axis = "step", label = whole, from = Infinity, to = -Infinity } = {}) {
  const usable = ([, y]) => y !== null && y !== undefined && (!log || y > 0);
  series = series.map((each) => ({ ...each, points: each.points.filter(usable) })).filter((each) => each.points.length);
  if (!series.length) return null;
  const points = series.flatMap((each) => each.points), xs = [...new Set(points.map(([x]) => x))].sort((a, b) => a - b);
  const scaled = log ? Math.log10 : (y) => y, ys = points.map(([, y]) => scaled(y));
  const low = ys.reduce((a, b) => Math.min(a, b), from), high = Math.max(ys.reduce((a, b) => Math.max(a, b), to), low + (Math.abs(low) || 1) / 100);
  const levels = log ? ticks(Math.floor(low), Math.ceil(high), Math.min(4, Math.ceil(high) - Math.floor(low))) : ticks(low, high, 4);
  const plot = svg("svg", { role: "img", "aria-label": title }), legend = html("div", { class: "legend" }), cursor = svg("line", { class: "cursor" });
  const LEFT = 44, RIGHT = 22, TOP = 8, BOTTOM = 166;
  const across = (x) => LEFT + (plot.clientWidth - LEFT - RIGHT) * ((x - xs[0]) / (xs.at(-1) - xs[0] || 1));
  const down = (level) => BOTTOM - (BOTTOM - TOP) * ((level - levels[0]) / (levels.at(-1) - levels[0]));
  const nearest = (list, distance) => list.reduce((a, b) => (Math.abs(distance(b)) < Math.abs(distance(a)) ? b : a));
  function read(x, pointing) {
    fill(cursor, { x1: across(x), x2: across(x), y1: TOP, y2: pointing ? BOTTOM : TOP }, []);
    put(legend, html("span", {}, `${axis} ${label(x)}:`), series.map(({ name, tint, points: own }) =>
      html("span", { style: `--tint: ${tint}` }, html("i"), `${name} `, html("b", {}, figure(nearest(own, ([at]) => at - x)[1])))));
  }
  plot.onpointermove = (event) => read(nearest(xs, (x) => across(x) - event.clientX + plot.getBoundingClientRect().left), true);
  plot.onpointerleave = () => read(xs.at(-1));
  const element = fill(card(title, plot, legend), { class: "card chart" }, []);
  read(xs.at(-1));
  onResize(plot, () => {
    const marks = xs.length > 1 ? ticks(xs[0], xs.at(-1), plot.clientWidth / 65) : xs;
    put(plot,
      levels.map((level) => [
        svg("line", { x1: LEFT, x2: plot.clientWidth - RIGHT, y1: down(level), y2: down(level) }),
        svg("text", { x: LEFT - 6, y: down(level) + 4, "text-anchor": "end" }, figure(log ? 10 ** level : level))]),
      marks.filter((x) => Number.isInteger(x) && x >= xs[0] && x <= xs.at(-1)).map((x) =>
        svg("text", { x: across(x), y: BOTTOM + 17, "text-anchor": "middle" }, label === whole ? compact(x) : label(x))),
      series.map(({ tint, points: own }) => svg("g", { style: `--tint: ${tint}` },
        svg("polyline", { points: own.map(([x, y]) => `${across(x)},${down(scaled(y))}`).join(" ") }),
        own.length <= 15 && own.map(([x, y]) => svg("circle", { cx: across(x), cy: down(scaled(y)), r: 2.5 })))),
      cursor);
  });
  return element;
}

const line = (name, tint, rows, y, x = (row) => row.step) => ({ name, tint: `var(--${tint})`, points: rows.map((row, at) => [x(row, at), y(row)]) });

/** One series for each key of `values(row)`. A stack or a kind of attention has one hue, which deepens with depth. */
function byLayer(rows, values) {
  const tables = rows.map(values), names = [...new Set(tables.flatMap(Object.keys))];
  const hue = (name) => (name.startsWith("cross") ? 160 : name.startsWith("encoder") ? 258 : name.startsWith("decoder") ? 55 : null);
  return names.map((name) => {
    const family = names.filter((other) => hue(other) === hue(name)), depth = (family.indexOf(name) + 1) / family.length;
    const tint = hue(name) ? `oklch(${0.86 - 0.34 * depth} ${0.09 + 0.08 * depth} ${hue(name)})` : "var(--grey)";
    return { name, tint, points: rows.map((row, at) => [row.step, tables[at][name]]) };
  });
}

function training() {
  const { samples, validations: all, finished } = report.run, validations = all.filter((each) => each.averaged === 1);
  const steps = samples.some((each) => each.loss) ? samples : validations, probes = samples.filter((each) => each.measures);
  const mean = (heads) => heads.reduce((sum, head) => sum + head.entropy, 0) / heads.length;
  const entropies = ({ measures }) => Object.fromEntries(measures.attention.map(({ site, kind, heads }) =>
    [`${kind === "causal" ? "decoder" : kind}.${layerOf(site)}`, mean(heads)]));
  const activations = (name) => byLayer(probes, ({ measures }) => Object.fromEntries(measures.activations.map((each) => [each.layer, each[name]])));
  const reached = Math.max(samples.at(-1)?.step ?? 0, all.at(-1)?.step ?? 0);
  return [
    note(finished ? `The run finished after ${whole(reached)} steps.` : `The run had reached step ${whole(reached)} when this report was made.`,
      " The training loss includes dropout and label smoothing; the dev loss does not."),
    cards(
      chart("Loss", [line("training", "blue", steps, (each) => each.loss), line("dev", "orange", validations, (each) => each.dev_cross_entropy)]),
      chart("Dev score", [line("BLEU", "orange", validations, (each) => each.dev_bleu)], { from: 0, to: 1 }),
      chart("Learning rate", [line("rate", "purple", steps, (each) => each.learning_rate)], { from: 0 })),
    fill(cards(
      chart("Gradient norm, before clipping",
        [line("all", "text", steps, (each) => each.gradient_norm), ...byLayer(samples, (each) => each.gradient_norms ?? {})], { log: true }),
      chart("Attention entropy, relative to uniform", byLayer(probes, entropies), { from: 0 }),
      chart("Activation variance", activations("variance"), { log: true }),
      chart("Activation mean", activations("mean"))), { class: "cards wide" }, []),
  ];
}

function quality() {
  const bands = report.quality, place = (_, at) => at;
  const options = { axis: "source tokens", from: 0, label: (at) => [...new Set([bands[at].shortest, bands[at].longest])].join("–") };
  return [
    note(`The test set by the length of its sources, in bands of ${bands.map((band) => whole(band.sentences)).join(", ")} sentences. `,
      `tolka translate cuts long sources; here the model reads them whole.`),
    cards(
      chart("Scores", [line("BLEU", "blue", bands, (band) => band.bleu, place), line("chrF", "orange", bands, (band) => band.chrf, place)], options),
      chart("Length, relative to the references", [line("ratio", "purple", bands, (band) => band.length_ratio, place)], options)),
  ];
}

// The model

function heads() {
  const { measures, long_measures: long } = report, tables = cards();
  const signed = (offset) => (offset > 0 ? `+${offset}` : `${offset}`.replace("-", "−"));
  const cell = (head) => html("td", {
    class: head.role,
    title: `${head.role}: entropy ${percent(head.entropy)} of uniform, ${percent(head.on_one_token)} on one token`
      + (head.at_offset ? `, ${percent(head.at_offset)} at ${signed(head.offset)}` : ""),
  }, head.entropy === null ? "NaN" : Math.round(100 * head.entropy), head.role === "positional" && html("small", {}, signed(head.offset)));
  const sitesOf = (each, kind) => each.attention.filter((site) => site.kind === kind);
  function summary(kind) {
    const [given, later] = [measures, long ?? measures].map((each) =>
      sitesOf(each, kind).flatMap(({ site, heads: own }) => own.map((head) => ({ ...head, layer: parseInt(layerOf(site)) }))));
    const count = (role) => given.filter((head) => head.role === role).length;
    if (kind === "cross") return `Of ${given.length} heads, ${count("collapsed")} are collapsed and ${count("diffuse")} diffuse.`;
    const layers = [...new Set(given.filter((head) => head.role === "positional").map((head) => head.layer))];
    const kept = given.filter((head, at) => head.role === "positional" && later[at].role === "positional" && later[at].offset === head.offset);
    if (!layers.length) return `None of ${given.length} heads attends by position.`;
    return `By position: ${count("positional")} of ${given.length} heads, in layer${layers.length > 1 ? "s" : ""} ${layers.join(", ")}.`
      + (long ? ` On long input that holds for ${kept.length} of them.` : "");
  }
  const show = (shown) => put(tables, Object.entries(KINDS).filter(([kind]) => sitesOf(shown, kind).length).map(([kind, title]) => {
    const sites = sitesOf(shown, kind), most = Math.max(...sites.map((site) => site.heads.length));
    return card(title, html("div", { class: "scroll" }, html("table", { style: `--columns: ${most}` },
      html("tr", {}, html("th", {}, "Layer"), range(most).map((head) => html("th", {}, head))),
      sites.map((site) => html("tr", {}, html("th", {}, layerOf(site.site)), site.heads.map(cell))))), note(summary(kind)));
  }));
  show(measures);
  const roles = {
    positional: "positional: a fixed distance", collapsed: "collapsed: always the same token",
    diffuse: "diffuse: nearly uniform", content: "content: any other",
  };
  return [
    note("Each head's entropy, in percent of that of uniform attention, and its role. ",
      long ? "The long input is the same text, joined and repeated." : `These are from the run's latest measurement, on ${measures.tokens} tokens of its dev set.`),
    html("div", { class: "bar" },
      long && tabs({ measures: "As given", long_measures: `Long input, ${long.tokens} tokens` }, (key) => show(report[key])),
      html("div", { class: "legend" }, Object.entries(roles).map(([role, meaning]) => html("span", { class: role }, html("i"), meaning)))),
    tables,
  ];
}

function activations() {
  const stack = (name) => report.measures.activations.filter((each) => each.layer.startsWith(name));
  const both = (name) => [["encoder", "blue"], ["decoder", "orange"]].map(([side, tint]) =>
    line(side, tint, stack(side), (each) => each[name], (_, at) => at - 1));
  const options = { axis: "layer", label: (at) => (at < 0 ? "input" : `${at}`) };
  return [note("Each layer's output, over all tokens and features. In a pre-norm model it is usual for the variance to grow with depth."), cards(
    chart("Mean", both("mean"), options),
    chart("Variance", both("variance"), { ...options, log: true }),
    chart("Largest magnitude", both("peak"), { ...options, log: true }))];
}

function architecture() {
  const { encoder, decoder, residual } = report.architecture, lines = svg("svg");
  const block = ({ kind, name, detail, parameters, shared }) => html("div", { class: `block ${kind}`, title: `${whole(parameters)} parameters` },
    html("b", {}, name), html("span", {}, [parameters && compact(parameters), shared && `${compact(shared)} shared`].filter(Boolean).join(" + ")),
    detail && note(detail));
  const total = (groups) => groups.reduce((sum, { blocks, layers }) => sum + (layers || 1) * blocks.reduce((own, each) => own + each.parameters, 0), 0);
  const stack = (title, groups) => html("div", { class: "stack" }, html("h3", {}, `${title} · ${compact(total(groups))}`),
    groups.map(({ blocks, layers }) => html("div", { class: layers ? "group layers" : "group" },
      layers > 0 && note(layers > 1 ? `${layers} layers, each of` : "1 layer"), blocks.map(block))));
  const sides = [stack("Encoder", encoder), stack("Decoder", decoder)], frame = html("div", { class: "stacks" }, sides, lines);
  onResize(frame, () => {
    const origin = frame.getBoundingClientRect(), from = [...sides[0].querySelectorAll(".block")].at(-1).getBoundingClientRect();
    put(lines, [...frame.querySelectorAll(".cross")].map((each) => {
      const to = each.getBoundingClientRect(), [y1, y2] = [from, to].map((box) => box.top + box.height / 2 - origin.top);
      return svg("path", { d: `M${from.right - origin.left} ${y1}H${origin.width / 2}V${y2}H${to.left - origin.left - 1}m-6 -5l6 5l-6 5` });
    }));
  });
  return [note(`With the parameters of each block. Within a layer, each block f is wrapped as ${residual}.`), html("div", { class: "card" }, frame)];
}

const positions = () => [
  note("What tells the model of word order. Blue is positive and orange negative."),
  cards(report.positions.map(({ title, rows, columns, first_column: first, values }) => {
    const flat = values.flat(), sizes = flat.map(Math.abs).sort((a, b) => a - b), full = sizes[Math.floor(0.95 * sizes.length)] || 1;
    const ends = first < 0 ? [first, first + values[0].length - 1] : ["", ""];
    return card(title, fill(heatMap(flat.map((value) => value / full), values[0].length), { class: "pattern" }, []),
      html("div", { class: "axis" }, [ends[0], columns, ends[1]].map((text) => html("span", {}, text))),
      note(`Downward: ${rows} 0 to ${values.length - 1}. Full colour is ${figure(full)}.`));
  })),
];

function findings() {
  const checked = [report.run && "the training run", report.sentences.length + report.quality.length > 0 && "the model's work on the input"].filter(Boolean);
  if (!report.findings.length) {
    return html("div", { class: "card finding none" }, html("h3", {}, "No findings"),
      note(checked.length ? `No rule found a fault in ${checked.join(" or in ")}.` : "There was nothing to check.",
        !report.sentences.length && " Give tolka inspect a sentence to see what the model attends to."));
  }
  return report.findings.map(({ title, evidence, advice, option, urgent }) =>
    html("div", { class: urgent ? "card finding urgent" : "card finding" },
      html("h3", {}, title), html("p", {}, evidence), html("p", {}, html("b", {}, "What to do: "), advice), option && html("p", {}, html("code", {}, option))));
}

const sections = [
  ["findings", "Findings", findings, true],
  ["attention", "Attention", sentences, report.sentences.length],
  ["training", "Training", training, report.run],
  ["heads", "Heads", heads, report.measures],
  ["activations", "Activations", activations, report.measures],
  ["quality", "Quality by length", quality, report.quality.length],
  ["architecture", "Architecture", architecture, true],
  ["positions", "Positions", positions, report.positions.length],
].filter((section) => section[3]);
const { parameters, width, encoder, decoder } = report.architecture;
const depths = [encoder, decoder].map((groups) => groups.reduce((sum, group) => sum + group.layers, 0));
const main = document.querySelector("main");
document.title = `${report.model} · tolka inspect`;
put(document.querySelector("header"), note("tolka inspect"), html("h1", {}, html("bdi", {}, report.model)),
  note(`${whole(parameters)} parameters · ${depths.join("+")} layers · width ${width}`));
put(document.querySelector("nav"), sections.map(([id, title]) => html("a", { href: `#${id}` }, title)));
put(main, sections.map(([id, title, content]) => html("section", { id }, html("h2", {}, title), content())));
main.classList.toggle("finished", Boolean(report.run?.finished));
main.setAttribute("aria-busy", false);
