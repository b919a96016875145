// Whatever comes from the worker enters the page as a text node. The page's policy forbids parsing it as markup.

const POLL_MS = 1500;
const KEPT_SECONDS = 600;
const TONES = { viewed_next: "teal", goes_with: "amber", your_session: "violet", seen_before: "rose", trending: "" };

const $ = (id) => document.getElementById(id);
const count = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 });
const percent = (share, digits = 1) => `${(100 * share).toFixed(digits)}%`;
const duration = (ms) => (ms < 1000 ? `${count(ms)} ms` : `${count(ms / 1000)} s`);
const words = (name) => name.replaceAll("_", " ");
const sum = (samples, field) => samples.reduce((total, sample) => total + sample[field], 0);

function clock(ms) {
  const date = new Date(ms);
  return Math.abs(Date.now() - ms) < 20 * 3600e3 ? date.toLocaleTimeString("en-GB") : date.toLocaleDateString();
}

// Elements

/** `h("p.note", "text")` */
function h(selector, ...children) {
  const [name, ...classes] = selector.split(".");
  const svg = name === "svg" || name === "path";
  const node = document.createElementNS(`http://www.w3.org/${svg ? "2000/svg" : "1999/xhtml"}`, name);
  node.classList.add(...classes.filter(Boolean));
  node.append(...children.filter((child) => child != null && child !== false));
  return node;
}

function set(node, attributes) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

const tag = (text, tone = "") => h(`span.tag.${tone}`, text);

function setTag(id, text, tone) {
  if ($(id).textContent !== text) Object.assign($(id), { textContent: text, className: `tag ${tone}` });
}

function bar(from, to, tone) {
  const filled = h("i");
  Object.assign(filled.style, { left: percent(from), width: percent(to - from) });
  return h(`span.bar.${tone}`, filled);
}

function picture(id) {
  const product = products.get(id);
  if (!product) return null;
  const node = set(h("svg.picture", set(h("path"), { d: product.drawing })), { viewBox: "0 0 24 24" });
  node.style.background = product.colour;
  return node;
}

function item({ id, title }, element = "span") {
  const name = h("span", h("bdi", title ?? id), title && h("small", h("bdi", id)));
  return set(h(`${element}.item`, picture(id), name), { title: title ? `${title} (${id})` : id });
}

/** Each column is [heading, classes, cell of a row]. An unchanged table is left alone, and so is a selection in it. */
function table(id, rows, empty, columns) {
  const cells = (row) => columns.map(([heading, classes, cell]) =>
    set(h(`td.${classes}`, ...[cell(row)].flat()), { "data-heading": heading }));
  const head = h("thead", h("tr", ...columns.map(([heading, classes]) => h(`th.${classes}`, heading))));
  const body = h("tbody", ...rows.map((row) => h("tr", ...cells(row))));
  const made = rows.length ? h("table", head, body) : h("p.empty", empty);
  if (!made.isEqualNode($(id).firstChild)) $(id).replaceChildren(made);
}

// Charts

const samples = new Map();

/** `value` is given the samples of the `seconds` up to each point, and how many seconds they cover. */
function chart(title, tone, unit, { format, least, seconds, value }) {
  const [reading, caption, top, start] = [h("output", "–"), h("small"), h("span"), h("span")];
  const [area, line, cursor] = [h("path.area"), h("path.line"), h("path.cursor")];
  const plot = h("svg", set(h("path.grid"), { d: "M0 0H100M0 50H100M0 100H100" }), area, line, cursor);
  set(plot, { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": `${title} over time` });
  const axes = [h("div.axis.top", top), plot, h("div.axis", start, h("span", "now"))];
  $("charts").append(h(`section.card.chart.${tone}`, h("h2", title), h("p.reading", reading, caption), ...axes));

  let points = [];
  let pointer = null;
  function read() {
    const chosen = pointer === null ? points.at(-1) : points.find((point) => point.x >= pointer);
    reading.textContent = chosen?.value == null ? "–" : format(chosen.value);
    caption.textContent = chosen && pointer !== null ? `at ${clock(chosen.time * 1000)}` : unit;
    set(cursor, { d: chosen && pointer !== null ? `M${chosen.x} 0V100` : "" });
  }
  plot.onpointermove = (event) => {
    const box = plot.getBoundingClientRect();
    pointer = Math.min(100, (100 * (event.clientX - box.left)) / box.width);
    read();
  };
  plot.onpointerleave = () => ((pointer = null), read());

  return (all) => {
    const end = all.at(-1).time;
    const span = Math.max(30, end - all[0].time);
    let first = 0;
    points = all.map(({ time }, at) => {
      while (all[first].time <= time - seconds) first++;
      const covered = Math.min(seconds, time - all[0].time + 1);
      return { time, x: 100 - (100 * (end - time)) / span, value: value(all.slice(first, at + 1), covered) };
    });
    const most = Math.max(least, ...points.map((point) => point.value ?? 0));
    const power = 10 ** Math.floor(Math.log10(most));
    const ceiling = power * [1, 2, 3, 4, 6, 8, 10].find((step) => step * power >= most * 0.999);
    const runs = [[]];
    for (const { x, value } of points) {
      if (value === null) runs.push([]);
      else runs.at(-1).push([x, 100 - (100 * value) / ceiling]);
    }
    const drawn = runs.filter((run) => run.length);
    set(line, { d: drawn.map((run) => `M${run.join("L")}h0`).join("") });
    set(area, { d: drawn.map((run) => `M${run[0][0]},100L${run.join("L")}V100Z`).join("") });
    top.textContent = format(ceiling, 0);
    start.textContent = span < 120 ? `${span} s ago` : `${Math.round(span / 60)} min ago`;
    read();
  };
}

function meanLatency(some) {
  const busy = some.filter((sample) => sample.latency_ms !== null);
  return busy.length ? sum(busy, "latency_ms") / busy.length : null;
}

const throughput = (some, covered) => sum(some, "records") / covered;
const hitRate = (some) => (sum(some, "judged") ? sum(some, "hits") / sum(some, "judged") : null);

const charts = [
  chart("Throughput", "teal", "records a second", { format: count, least: 1, seconds: 5, value: throughput }),
  chart("Lag", "amber", "waiting to be read", { format: count, least: 10, seconds: 1, value: ([one]) => one.lag }),
  chart("Latency", "violet", "event to list, p95", { format: duration, least: 1, seconds: 5, value: meanLatency }),
  chart("Hit rate", "blue", "next item was listed", { format: percent, least: 0.1, seconds: 30, value: hitRate }),
];

// Panels

function showOverview(data) {
  for (const sample of data.samples) samples.set(sample.time, sample);
  const all = [...samples.values()].sort((a, b) => a.time - b.time);
  while (all.length && all[0].time <= all.at(-1).time - KEPT_SECONDS) samples.delete(all.shift().time);
  if (all.length) for (const draw of charts) draw(all);

  const facts = Object.entries({ ...data.outcomes, items: data.items });
  $("summary").replaceChildren(...facts.map(([name, n]) => h("span", h("b", count(n)), ` ${name}`)), h("code", data.model));

  table("trending", data.trending, "Nothing has been clicked yet.", [
    ["Item", "wide.whole", (row) => item(row.item)],
    ["", "", (row) => bar(0, row.share / (data.trending[0].share || 1), "teal")],
    ["Share", "number", (row) => percent(row.share)],
  ]);
  table("rules", data.rules, "No items have been taken together often enough yet.", [
    ["If", "wide", (rule) => rule.antecedent.map((one) => item(one))],
    ["Then", "wide", (rule) => rule.consequent.map((one) => item(one))],
    ["Support", "number.minor", (rule) => percent(rule.support, 2)],
    ["Confidence", "number", (rule) => percent(rule.confidence, 0)],
    ["Lift", "number.minor", (rule) => `${count(rule.lift)}×`],
  ]);
  table("rejects", data.rejects, "No record has been rejected.", [
    ["Time", "minor", (reject) => h("small", clock(reject.time))],
    ["Reason", "", (reject) => tag(reject.reason, "rose")],
    ["Detail", "wide.whole", (reject) => [h("bdi", reject.detail), " ", h("small", reject.source)]],
  ]);
  table("versions", data.versions, "Counts alone rank until the trainer publishes its first version.", [
    ["Version", "", ({ number, served, pinned }) =>
      h("span.tags", h("b", `${number}`), served && tag("serving", "teal"), pinned && tag("pinned", "amber"))],
    ["Published", "minor", (version) => h("small", clock(version.published))],
    ["Before → after training", "wide.whole", (version) => h("span.tags", ...version.trials.map(trial))],
  ]);
  table("workers", data.workers, "Waiting for the group.", [
    ["Address", "wide", (worker) => h("code", worker.url || "embedded")],
    ["Partitions", "wide", (worker) => (worker.url ? worker.partitions.join(", ") || "none" : "all")],
    ["State", "number", (worker) => (worker.answering ? tag("answering", "teal") : tag("no answer", "rose"))],
  ]);
  table("variants", data.variants, "No session has been counted yet.", [
    ["Variant", "", (variant) => h("b", variant.name)],
    ["Sessions", "number", (variant) => count(variant.sessions)],
    estimates("Click rate", data.variants, "click_rate", percent, "blue"),
    estimates("Conversion", data.variants, "conversion", percent, "violet"),
    estimates("Revenue a session", data.variants, "revenue_per_session", (value) => value.toFixed(2), "teal"),
  ]);
  if (data.policy_share) setTag("policy", `RL policy active on ${percent(data.policy_share, 0)} of sessions`, "teal");
  else setTag("policy", `RL policy ${data.policy_on_trial ? "on trial" : "inactive"}`, data.policy_on_trial ? "amber" : "");
}

function trial({ model, incumbent, candidate, promoted }) {
  const figure = (value) => value?.toFixed(3) ?? "–";
  return tag(`${model} ${figure(incumbent)} → ${figure(candidate)}`, promoted ? "teal" : "");
}

/** A column of intervals on one scale, so that the eye sees whether they overlap. */
function estimates(heading, variants, field, format, tone) {
  const most = Math.max(1e-9, ...variants.map((variant) => 1.1 * (variant[field].value + variant[field].ci95)));
  return [heading, "", ({ [field]: { value, ci95 } }) => value === null ? "–" : [
    format(value),
    ci95 !== null && h("small", ` ± ${format(ci95)}`),
    bar(Math.max(0, value - ci95) / most, (value + ci95) / most, tone),
  ]];
}

// The look-up

let latestLookUp = 0;
let listed = new Set();

async function lookUp() {
  const turn = ++latestLookUp;
  const query = new URLSearchParams({ id: $("who").value, anonymous: $("namespace").value, surface: $("surface").value });
  let found;
  try {
    found = await ask(`dashboard/user?${query}`);
  } catch (error) {
    found = { error };
  }
  if (turn !== latestLookUp) return;
  $("problem").textContent = found.error?.message ?? "";
  $("found").hidden = Boolean(found.error);
  if (found.error) return;

  const steps = found.session.map((step) =>
    h("li", item(step.item), step.kind !== "click" && tag(step.kind, "amber"), h("small", clock(step.time))));
  const unknown = h("p.empty", "No events under this id, so the list is of trending items.");
  const earlier = found.earlier_events > 0 ? [h("p.note", `Events in earlier sessions: ${count(found.earlier_events)}`)] : [];
  $("session").replaceChildren(steps.length ? h("ol", ...steps.reverse()) : unknown, ...earlier);

  const offers = found.offers.map((offer, at) => {
    const name = item(offer.item, products.size ? "button" : "span");
    if (products.size) name.onclick = () => act("click", offer.item.id);
    const fresh = listed.size && !listed.has(offer.item.id) ? "fresh" : "";
    const reason = tag(words(offer.reason), TONES[offer.reason] ?? "blue");
    return h(`li.${fresh}`, h("small", `${at + 1}`), name, reason, h("small.score", offer.score.toFixed(3)));
  });
  listed = new Set(found.offers.map((offer) => offer.item.id));
  const origin = h("p.note", `${found.model} · variant ${found.variant}`);
  $("list").replaceChildren(offers.length ? h("ol", ...offers) : h("p.empty", "No eligible item is known yet."), origin);
}

$("lookup").onsubmit = (event) => (event.preventDefault(), lookUp());
$("surface").onchange = () => $("who").value && lookUp();

// The demo's shop

const products = new Map();
let visitor;
let viewed;

function openShop(stock) {
  for (const product of stock) products.set(product.id, product);
  for (const aisle of new Set(stock.map((product) => product.category))) {
    $("aisles").append(Object.assign(h("button", aisle), { onclick: () => showAisle(aisle) }));
  }
  $("shop").hidden = false;
  $("cart").onclick = () => act("cart", viewed);
  $("buy").onclick = () => act("purchase", viewed);
  $("restart").onclick = () => {
    visitor = `you-${Math.random().toString(36).slice(2, 8)}`;
    view(undefined, stock[0].category);
    lookUpVisitor();
  };
  $("restart").click();
}

function showAisle(aisle) {
  for (const button of $("aisles").children) button.ariaPressed = button.textContent === aisle;
  if (products.get($("products").firstChild?.value)?.category !== aisle) {
    const stock = [...products.values()].filter((product) => product.category === aisle);
    const tile = ({ id, title, name }) =>
      Object.assign(h("button", picture(id), name), { value: id, ariaLabel: title, onclick: () => act("click", id) });
    $("products").replaceChildren(...stock.map(tile));
  }
  for (const button of $("products").children) button.ariaPressed = button.value === viewed;
}

function view(id, aisle) {
  viewed = id;
  $("cart").disabled = $("buy").disabled = !id;
  showAisle(aisle);
}

async function act(type, id) {
  view(id, products.get(id)?.category);
  try {
    await ask("events?lists=false", { anonymous_id: visitor, type, item_id: id, price: products.get(id)?.price });
    await lookUpVisitor();
  } catch (error) {
    $("problem").textContent = error.message;
  }
}

function lookUpVisitor() {
  $("who").value = visitor;
  $("namespace").value = "true";
  return lookUp();
}

// Talking to the worker

let token = sessionStorage.getItem("token");
let timer;
let stocked = false;

async function ask(path, body) {
  // A header holds bytes, and the worker compares them with its token in UTF-8.
  const headers = token ? { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}` } : {};
  const options = { headers, method: body ? "POST" : "GET", body: JSON.stringify(body), signal: AbortSignal.timeout(1e4) };
  const response = await fetch(path, options).catch(() => Promise.reject(new Error("The worker does not answer.")));
  if (response.ok) return response.json();
  const { error } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(error ?? `The worker answered ${response.status}.`), { status: response.status });
}

async function poll() {
  try {
    // The latest seconds are fetched again, since other workers may have added to them.
    const data = await ask(`dashboard/overview?since=${Math.max(5, ...samples.keys()) - 5}`);
    if (!stocked) {
      const stock = await ask("dashboard/products");
      if (stock.length) openShop(stock);
      stocked = true;
    }
    showOverview(data);
    setTag("status", ...(data.ready ? ["Live", "teal"] : ["Catching up", "amber"]));
    Object.assign(document.querySelector("main"), { hidden: false, className: "" });
    $("login").hidden = true;
  } catch (error) {
    if (error.status === 401) return logIn();
    setTag("status", ...(error.status === 503 ? ["Starting", "amber"] : [error.message, "rose"]));
    document.querySelector("main").className = "stale";
  }
  clearTimeout(timer);
  timer = setTimeout(poll, POLL_MS);
}

function logIn() {
  setTag("status", "Locked", "amber");
  document.querySelector("main").hidden = true;
  $("refused").textContent = token ? "That is not this worker's token." : "";
  $("login").hidden = false;
  $("token").focus();
}

$("login").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", (token = $("token").value.trim()));
  $("login").reset();
  poll();
};

poll();
