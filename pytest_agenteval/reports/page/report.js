"use strict";

const PAGE_SIZE = 100;
const MAX_INLINE_ARGUMENTS_LENGTH = 200;
const MAX_EXPANDED_RESULT_LENGTH = 300;
const ICONS = { passed: "✓", failed: "✕", blocking: "✕", tolerated: "~", error: "!" };
const STATE_LABELS = { blocking: "fails a gate", error: "not judged", not_applicable: "not applicable", xfailed: "expected to fail" };
const OUTCOMES_BY_SEVERITY = ["error", "failed", "tolerated", "passed", "not_applicable"];
const CELL_FILTERS = {
  missed: (cell) => ["failed", "tolerated", "error"].includes(cell.state),
  worse: (cell) => cell.direction === "worse",
  better: (cell) => cell.direction === "better",
  error: (cell) => cell.state === "error",
};

const getElement = (id) => document.getElementById(id);
const readEmbeddedJson = (id) => JSON.parse(getElement(id).textContent);
const getStateLabel = (state) => STATE_LABELS[state] ?? state;
const formatCount = (count) => count.toLocaleString("en");

/** Create an element, skipping falsy attributes and children. Strings become text nodes and are never parsed as HTML. */
function createElement(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child) element.append(child);
  }
  return element;
}

/** Return `name` as nodes, with a <wbr> after each separator and at each camel case boundary. */
function insertWordBreaks(name) {
  return name.split(/(?<=[./:_])|(?<=[a-z])(?=[A-Z])/).map((part) => [part, createElement("wbr", {})]);
}

function renderBadge(state, text = getStateLabel(state)) {
  const label = getStateLabel(state);
  const icon = ICONS[state] && createElement("span", { "aria-hidden": "true" }, `${ICONS[state]} `);
  const accessibleLabel = text !== label && createElement("span", { class: "visually-hidden" }, `${label}: `);
  return createElement("span", { class: `badge ${state}`, title: label }, icon, accessibleLabel, text);
}

// Case grid

const gridData = readEmbeddedJson("index");
const cases = gridData.cases.map(([id, name, status, tags, cells], index) => ({
  id, name, status, tags, index,
  searchText: [id, name, ...tags].join(" ").toLowerCase(),
  cells: cells.map(([column, state, text, direction, changeText]) => ({ column, state, text, direction, changeText })),
}));
const casesById = new Map(cases.map((caseRow) => [caseRow.id, caseRow]));
const getCaseUrl = (caseRow) => `#case=${encodeURIComponent(caseRow.id)}`;
let filteredCases = cases;
let pageIndex = 0;

/** Filter the cases by the search text, state and dimension controls, and render the first page. */
function applyFilters() {
  const searchTerms = getElement("search").value.toLowerCase().split(/\s+/);
  const stateFilter = getElement("state-filter").value;
  const column = getElement("dimension-filter").value;
  filteredCases = cases.filter((caseRow) => {
    if (!searchTerms.every((term) => caseRow.searchText.includes(term))) return false;
    const cells = column ? caseRow.cells.filter((cell) => cell.column === Number(column)) : caseRow.cells;
    if (stateFilter === "all") return !column || cells.length > 0;
    if (stateFilter === "passed") return cells.some((cell) => cell.state === "passed") && !cells.some(CELL_FILTERS.missed);
    if (stateFilter === "missed" && !column && ["failed", "blocking"].includes(caseRow.status)) return true;
    return cells.some(CELL_FILTERS[stateFilter]);
  });
  renderGrid(0);
}

/** Render one page of `filteredCases`. `requestedPageIndex` is clamped to the existing pages. */
function renderGrid(requestedPageIndex) {
  const lastPageIndex = Math.max(0, Math.ceil(filteredCases.length / PAGE_SIZE) - 1);
  pageIndex = Math.min(lastPageIndex, Math.max(0, requestedPageIndex));
  const offset = pageIndex * PAGE_SIZE;
  const rows = filteredCases.slice(offset, offset + PAGE_SIZE);
  const usedColumns = new Set(rows.flatMap((caseRow) => caseRow.cells.map((cell) => cell.column)));
  const columns = [...usedColumns].sort((a, b) => a - b);
  const titles = ["Case", "Status", ...columns.map((column) => gridData.columns[column])];
  const headerCells = titles.map((title) => createElement("th", { scope: "col" }, insertWordBreaks(title)));
  const grid = getElement("grid");
  grid.tHead.replaceChildren(createElement("tr", {}, headerCells));
  grid.tBodies[0].replaceChildren(...rows.map((caseRow) => renderGridRow(caseRow, columns)));

  const matchCount = `${formatCount(filteredCases.length)} of ${formatCount(cases.length)}`;
  const range = lastPageIndex ? `, showing ${formatCount(offset + 1)} to ${formatCount(offset + rows.length)}` : "";
  getElement("count").textContent = filteredCases.length ? matchCount + range : "No case matches.";
  getElement("pager").hidden = !lastPageIndex;
  getElement("previous-page").ariaDisabled = pageIndex === 0;
  getElement("next-page").ariaDisabled = pageIndex === lastPageIndex;
}

function renderGridRow(caseRow, columns) {
  const link = createElement("a", { href: getCaseUrl(caseRow), id: `row-${caseRow.index}` }, insertWordBreaks(caseRow.name));
  const tags = caseRow.tags.map((tag) => [" ", createElement("bdi", { class: "tag" }, tag)]);
  const dimensionCells = columns.map((column) =>
    createElement("td", {}, caseRow.cells.filter((cell) => cell.column === column).map(renderCellContent)));
  const row = createElement("tr", {},
    createElement("th", { scope: "row" }, link, tags),
    createElement("td", {}, renderBadge(caseRow.status)),
    dimensionCells);
  row.onclick = (event) => {
    if (event.target !== link && !getSelection().toString()) link.click();
  };
  return row;
}

function renderCellContent({ state, text, direction, changeText }) {
  const arrow = direction === "worse" ? "▼" : "▲";
  const change = direction && createElement("span", { class: `change ${direction}`, title: changeText }, `${arrow} ${direction}`);
  return [renderBadge(state, text), change];
}

// Case dialog

const dialog = getElement("case");
let selectedCase = null;

/** Open the dialog for the case named in the URL fragment, or close it if there is none. */
function syncDialogWithUrl() {
  const caseId = new URLSearchParams(location.hash.slice(1)).get("case");
  selectedCase = casesById.get(caseId) ?? null;
  if (!selectedCase) {
    dialog.close();
    return;
  }
  const changes = selectedCase.cells.filter((cell) => cell.direction)
    .map((cell) => `${gridData.columns[cell.column]} is ${cell.direction}: ${cell.changeText}`);
  getElement("case-name").replaceChildren(createElement("bdi", {}, selectedCase.name), " ", renderBadge(selectedCase.status));
  getElement("case-description").textContent = [selectedCase.id, ...changes].join(" · ");
  renderTrials(readEmbeddedJson(`case-${selectedCase.index}`));
  getElement("previous-case").ariaDisabled = !getAdjacentCase(-1);
  getElement("next-case").ariaDisabled = !getAdjacentCase(1);
  const hadFocus = dialog.open && dialog.contains(document.activeElement);
  if (!dialog.open) dialog.showModal();
  if (!hadFocus) getElement("close").focus();
  dialog.scrollTop = 0;
}

/** Render one button per trial, and select the first failed or errored trial, or else the first trial. */
function renderTrials(trials) {
  const buttons = trials.map((trial) => {
    const accessibleLabel = `Trial ${trial.number}, ${getStateLabel(trial.outcome)}`;
    const button = createElement("button", { type: "button", class: trial.outcome, "aria-label": accessibleLabel },
      `${ICONS[trial.outcome] ?? "–"} Trial ${trial.number}`);
    button.onclick = () => {
      for (const other of buttons) other.ariaPressed = other === button;
      getElement("trial").replaceChildren(renderScores(trial), renderConversation(trial));
    };
    return button;
  });
  getElement("trials").replaceChildren(...buttons);
  getElement("trials").hidden = trials.length < 2;
  getElement("trial").replaceChildren(createElement("p", { class: "muted" }, "This case did not run."));
  const firstFailureIndex = trials.findIndex((trial) => ["failed", "error"].includes(trial.outcome));
  buttons[Math.max(0, firstFailureIndex)]?.click();
}

/** Return the case `offset` rows from the selected case, within the filtered cases if it is one of them. */
function getAdjacentCase(offset) {
  const candidates = filteredCases.includes(selectedCase) ? filteredCases : cases;
  return candidates[candidates.indexOf(selectedCase) + offset];
}

function openAdjacentCase(offset) {
  const adjacentCase = getAdjacentCase(offset);
  if (adjacentCase) location.replace(getCaseUrl(adjacentCase));
}

function renderScores(trial) {
  const getSeverityRank = ([, outcome]) => OUTCOMES_BY_SEVERITY.indexOf(outcome);
  const results = trial.results.toSorted((a, b) => getSeverityRank(a) - getSeverityRank(b));
  const additionalTrialTag = trial.confirming && createElement("span", { class: "tag" }, "a further trial, which the baseline gate asked for");
  const errorCard = trial.error && createElement("div", { class: "card result" },
    createElement("h4", {}, "The trial did not finish"), createElement("pre", {}, trial.error));
  return createElement("section", {},
    createElement("h3", {}, "Scores and reasons", additionalTrialTag), errorCard, results.map(renderResult));
}

function renderResult([title, outcome, score, threshold, targetLabel, reasonSegments]) {
  const details = [targetLabel, score && `got ${score}`, threshold && `needs ${threshold}`].filter(Boolean);
  return createElement("div", { class: "card result" },
    createElement("div", { class: "result-header" }, createElement("h4", {}, title), renderBadge(outcome)),
    createElement("p", { class: "muted" }, details.join(" · ")),
    reasonSegments.map((segment) => (Array.isArray(segment) ? renderDiff(segment) : createElement("p", { dir: "auto" }, segment))));
}

function renderDiff(rows) {
  const headerCells = ["Diff", "Expected", "Actual"].map((title) => createElement("th", { scope: "col" }, title));
  const bodyRows = rows.map(([expected, actual, status]) =>
    createElement("tr", { class: status }, [status, expected, actual].map((text) => createElement("td", {}, insertWordBreaks(text)))));
  return createElement("table", { class: "diff" },
    createElement("thead", {}, createElement("tr", {}, headerCells)),
    createElement("tbody", {}, bodyRows));
}

function renderConversation({ session, prompt: promptIndex, seconds }) {
  const durationTag = seconds > 0 && createElement("span", { class: "tag" }, `${seconds} s`);
  const heading = createElement("h3", {}, "Conversation", durationTag);
  if (!session) {
    return createElement("section", {}, heading, createElement("p", { class: "muted" }, "No conversation was kept for this trial."));
  }
  const systemPrompt = promptIndex !== undefined && createElement("details", { class: "call" },
    createElement("summary", {}, "System prompt"), createElement("pre", {}, readEmbeddedJson("prompts")[promptIndex]));
  return createElement("section", {},
    heading,
    systemPrompt,
    session.greeting && renderMessage("Agent", session.greeting),
    session.turns.map(renderTurn),
    !session.observed && createElement("p", { class: "muted" }, "Tool calls were not observed."));
}

function renderTurn([input, toolCalls, response, expectedResponse], index) {
  return createElement("div", { class: "turn" },
    createElement("h4", {}, `Turn ${index + 1}`),
    renderMessage("User", input),
    toolCalls.map(renderToolCall),
    response !== null && renderMessage("Agent", response),
    expectedResponse !== null && renderMessage("Expected", expectedResponse));
}

function renderMessage(role, text) {
  const body = text ? createElement("p", { dir: "auto" }, text) : createElement("i", { class: "muted" }, "empty");
  return createElement("div", { class: `message ${role.toLowerCase()}` }, createElement("b", {}, role), body);
}

function renderToolCall([preamble, name, args, result, error, stubbed], index) {
  const isTruncated = args.length > MAX_INLINE_ARGUMENTS_LENGTH;
  const inlineArguments = isTruncated ? `${args.slice(0, MAX_INLINE_ARGUMENTS_LENGTH)}…` : args;
  const resultText = error === null ? `→ ${result ?? "no result"}` : `error: ${error}`;
  const isOpen = !isTruncated && resultText.length < MAX_EXPANDED_RESULT_LENGTH;
  return [
    preamble && renderMessage("Agent", preamble),
    createElement("details", { class: error === null ? "call" : "call failed", open: isOpen },
      createElement("summary", {}, `${index + 1}. `, createElement("b", {}, name), ` ${inlineArguments}`,
        stubbed && ` [stub: ${stubbed}]`),
      isTruncated && createElement("pre", {}, args),
      createElement("pre", { class: "muted" }, resultText)),
  ];
}

// Event handlers and initialization

getElement("dimension-filter").append(...gridData.columns.map((title, column) => new Option(title, column)));
for (const id of ["search", "state-filter", "dimension-filter"]) getElement(id).oninput = applyFilters;
for (const [id, offset] of [["previous-page", -1], ["next-page", 1]]) {
  getElement(id).onclick = () => {
    renderGrid(pageIndex + offset);
    getElement("cases").scrollIntoView();
  };
}
getElement("previous-case").onclick = () => openAdjacentCase(-1);
getElement("next-case").onclick = () => openAdjacentCase(1);
getElement("close").onclick = () => dialog.close();
dialog.onclose = () => {
  if (!selectedCase || dialog.open) return;
  history.replaceState(null, "", location.href.split("#")[0]);
  // Focus returns to the summary link that opened the dialog, or else to the grid row of the last case shown.
  if (!document.activeElement.closest(".explanation")) getElement(`row-${selectedCase.index}`)?.focus();
  selectedCase = null;
};
getElement("theme").hidden = false;
getElement("theme").onclick = () => {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
};
addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select")) return;
  if (dialog.open) {
    if (event.key === "j") openAdjacentCase(1);
    if (event.key === "k") openAdjacentCase(-1);
  } else if (event.key === "/") {
    event.preventDefault();
    getElement("search").focus();
  }
});
addEventListener("hashchange", syncDialogWithUrl);
applyFilters();
syncDialogWithUrl();
