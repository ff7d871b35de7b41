"use strict";

const DEBOUNCE_MILLISECONDS = 150;

const state = {
  apiKey: "",
  basket: new Map(), // items by id
  similarTo: null, // an item, while its similar items are shown
  columnFilters: [],
  sampleUsers: [],
};

const getElement = (id) => document.getElementById(id);
const formatItem = (item) => item.title || item.item;

/** Return a new element. A string among `children` becomes a text node, never markup. */
function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function debounce(callback) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(callback, DEBOUNCE_MILLISECONDS);
  };
}

/** Return the JSON response, or throw an Error with the server's message. */
async function callApi(path, body, signal) {
  const headers = state.apiKey ? { Authorization: `Bearer ${state.apiKey}` } : {};
  const options = { headers, signal };
  if (body) {
    headers["Content-Type"] = "application/json";
    Object.assign(options, { method: "POST", body: JSON.stringify(body) });
  }
  const response = await fetch(path, options);
  const content = await response.json();
  if (response.ok) return content;
  let message = content.error.message;
  if (response.status === 401) {
    showKeyForm(true);
    message = state.apiKey ? "The server rejected this API key." : "";
  }
  throw new Error(message);
}

/** Return a function that runs `task`, aborts its previous run, and shows its error. */
function keepLatest(errorId, task) {
  let controller;
  return async () => {
    controller?.abort();
    controller = new AbortController();
    try {
      await task(controller.signal);
      getElement(errorId).textContent = "";
    } catch (error) {
      if (error.name !== "AbortError") getElement(errorId).textContent = error.message;
    }
  };
}

function showKeyForm(isShown) {
  getElement("key-form").hidden = !isShown;
  getElement("main").hidden = isShown;
  if (isShown) getElement("key").focus();
}

const readNumber = (input) => (input.value === "" ? undefined : Number(input.value));

/** Return the controls of one catalog column, and functions that read them. */
function createColumnFilter(column) {
  const createField = (text, input) => createElement("label", { className: "grow" }, text, input);
  const createBound = (bound) =>
    createElement("input", { type: "number", step: "any", placeholder: bound ?? "" });
  const cap = createElement("input", { type: "number", min: 1, className: "cap" });
  let controls;
  let readCondition;
  if (column.is_numeric) {
    const [min, max] = [createBound(column.min), createBound(column.max)];
    controls = createElement("div", { className: "row" }, createField("From", min), createField("To", max));
    readCondition = () =>
      min.value || max.value ? { min: readNumber(min), max: readNumber(max) } : undefined;
  } else {
    const options = column.values.map((value) => new Option(value, value));
    const size = Math.min(6, options.length);
    const select = createElement("select", { multiple: true, size }, ...options);
    const other = createElement("input", { className: "other-value" });
    controls = createElement("div", {}, createField("Any of", select), createField("Or this value", other));
    readCondition = () => {
      const values = [...select.selectedOptions, other].map((input) => input.value).filter(Boolean);
      return values.length ? values : undefined;
    };
  }
  const form = createElement(
    "form",
    { onsubmit: (event) => event.preventDefault(), onreset: scheduleListUpdate },
    controls,
    createElement(
      "div",
      { className: "row" },
      createField("Most items with one value", cap),
      createElement("button", { type: "reset" }, "Clear"),
    ),
  );
  const element = createElement("details", {}, createElement("summary", {}, column.name), form);
  return { name: column.name, element, readCondition, readCap: () => readNumber(cap) };
}

/** Return an object with the value that `readValue` gives for each column, if any has one. */
function collectColumnValues(readValue) {
  const entries = state.columnFilters
    .map((filter) => [filter.name, readValue(filter)])
    .filter(([, value]) => value !== undefined);
  return entries.length ? Object.fromEntries(entries) : undefined;
}

/** Return the path and the body for the current controls. JSON omits undefined values. */
function buildRequest() {
  const filters = {
    k: readNumber(getElement("k")),
    where: collectColumnValues((filter) => filter.readCondition()),
    max_per: collectColumnValues((filter) => filter.readCap()),
    min_cold: readNumber(getElement("min-cold")) || undefined,
  };
  if (state.similarTo) return ["v1/similar", { item: state.similarTo.item, ...filters }];
  const includeSeen = getElement("include-seen").value;
  const body = {
    user: getElement("user").value.trim() || undefined,
    after: state.basket.size ? [...state.basket.keys()] : undefined,
    include_seen: includeSeen ? includeSeen === "true" : undefined,
    explain: true,
  };
  return ["v1/recommend", { ...body, ...filters }];
}

function formatReason(item) {
  if (item.because_kind === "item") return `Because of ${item.because_title || item.because}`;
  return { trending: "Trending", new: "New in the catalog" }[item.because_kind] ?? "";
}

function createListRow(item) {
  const score = item.score === null ? [] : [`score ${item.score.toFixed(3)}`];
  const details = [`id ${item.item}`, ...score, item.source].filter(Boolean).join(" · ");
  const text = createElement(
    "div",
    { className: "grow" },
    createElement("div", { className: "title" }, formatItem(item)),
    createElement("div", { className: "reason" }, formatReason(item)),
    createElement("div", { className: "muted" }, details),
  );
  return createElement(
    "li",
    {},
    text,
    createElement("button", { className: "add", onclick: () => addToBasket(item) }, "Add"),
    createElement("button", { className: "similar", onclick: () => showSimilar(item) }, "Similar"),
  );
}

function renderList(result) {
  const warnings = (result?.warnings ?? []).map((text) => createElement("li", {}, text));
  getElement("warnings").replaceChildren(...warnings);
  getElement("list").replaceChildren(...(result?.items ?? []).map(createListRow));
  getElement("empty").hidden = result?.items.length !== 0;
}

const updateList = keepLatest("list-error", async (signal) => {
  const [path, body] = buildRequest();
  for (const { element, readCondition, readCap } of state.columnFilters) {
    element.classList.toggle("active", (readCondition() ?? readCap()) !== undefined);
  }
  getElement("request").textContent = `POST /${path}\n${JSON.stringify(body, null, 2)}`;
  getElement("back").hidden = !state.similarTo;
  getElement("list-title").textContent = state.similarTo
    ? `Similar to ${formatItem(state.similarTo)}`
    : "Recommendations";
  try {
    renderList(await callApi(path, body, signal));
  } catch (error) {
    if (!signal.aborted) renderList(null);
    throw error;
  }
});
const scheduleListUpdate = debounce(updateList);

const updateMatches = keepLatest("page-error", async (signal) => {
  const parameters = new URLSearchParams({ query: getElement("search").value });
  const { items } = await callApi(`v1/items?${parameters}`, null, signal);
  const rows = items.map((item) =>
    createElement("li", {}, createElement("button", { onclick: () => addToBasket(item) }, formatItem(item))),
  );
  if (!rows.length) rows.push(createElement("li", { className: "muted" }, "No item matches."));
  getElement("matches").replaceChildren(...rows);
});

function showSimilar(item) {
  state.similarTo = item;
  updateList();
}

function addToBasket(item) {
  state.basket.set(item.item, item);
  updateBasket();
}

function removeFromBasket(item) {
  state.basket.delete(item.item);
  updateBasket();
}

function updateBasket() {
  const rows = [...state.basket.values()].map((item) => {
    const properties = { title: "Remove from the basket", onclick: () => removeFromBasket(item) };
    return createElement("li", {}, createElement("button", properties, `${formatItem(item)} ×`));
  });
  getElement("basket").replaceChildren(...rows);
  showSimilar(null);
}

function pickNextUser() {
  const nextIndex = state.sampleUsers.indexOf(getElement("user").value) + 1;
  getElement("user").value = state.sampleUsers[nextIndex % state.sampleUsers.length] ?? "";
  showSimilar(null);
}

function formatModelInfo(info) {
  const counts = `${info.users.toLocaleString("en")} users, ${info.items.toLocaleString("en")} items`;
  const dataEnd = info.data_end ? [`data until ${info.data_end}`] : [];
  return [`${info.model} ${info.version}`, counts, ...dataEnd].join(" · ");
}

const connect = keepLatest("page-error", async (signal) => {
  const info = await callApi("v1/model", null, signal);
  const [{ columns }, { users }] = await Promise.all(
    ["v1/columns", "v1/users"].map((path) => callApi(path, null, signal)),
  );
  state.columnFilters = columns.map(createColumnFilter);
  state.sampleUsers = users;
  getElement("model").textContent = formatModelInfo(info);
  getElement("columns").replaceChildren(...state.columnFilters.map((filter) => filter.element));
  getElement("users").replaceChildren(...users.map((user) => new Option(user, user)));
  showKeyForm(false);
  updateMatches();
  updateList();
});

getElement("key-form").onsubmit = (event) => {
  event.preventDefault();
  state.apiKey = getElement("key").value.trim();
  connect();
};
getElement("search").oninput = debounce(updateMatches);
getElement("user").oninput = debounce(() => showSimilar(null));
getElement("filters").oninput = scheduleListUpdate;
getElement("filters").onchange = scheduleListUpdate;
getElement("sample-user").onclick = pickNextUser;
getElement("back").onclick = () => showSimilar(null);
connect();
