// The table of all shapes. The viewer's previous and next buttons follow its order and filters.

import { createElement, getElement, renderButtons, renderSelect } from "dom";
import { selectValid, toOptions } from "dom";
import { observe, state, updateState } from "state";
import { revealView, setViewOrder } from "viewer";

const PAGE_SIZE = 200;
const collator = new Intl.Collator(undefined, { numeric: true });

export function setUpShapeList({ classNames, methods, shapes, protocols }) {
  const getProtocol = () => selectValid(protocols, state.protocol);
  // A cell is [sort key, text], or null if it is empty.
  const toTextCell = (text) => (text ? [text, text] : null);
  const createGapColumn = ({ name }, index) => ({
    key: `gap-${name}`,
    title: `${name} gap`,
    className: "number",
    getCell: ({ gaps }) => gaps[getProtocol()]?.[index],
  });
  const columns = [
    { key: "name", title: "Shape", getCell: ({ name }) => [name, name], renderContent: renderName },
    { key: "label", title: "True class", getCell: ({ label }) => toTextCell(classNames[label]) },
    {
      key: "predicted",
      title: "Predicted",
      getCell: ({ predicted }) => toTextCell(classNames[predicted]),
      renderContent: renderPrediction,
    },
    { key: "outcome", title: "Outcome", getCell: ({ outcome }) => toTextCell(outcome) },
    { key: "score", title: "Score", className: "number", getCell: ({ score }) => score },
    ...methods.map(createGapColumn),
    { key: "warnings", title: "Warnings", className: "mark", getCell: ({ warnings }) => toTextCell(warnings.join(", ")) },
  ].filter(({ getCell }) => shapes.some(getCell));
  const labels = [...new Set(shapes.map(({ label }) => label))].filter((label) => label !== null);
  const labelOptions = labels.map((label) => [String(label), classNames[label]]);
  labelOptions.sort((a, b) => collator.compare(a[1], b[1])).unshift(["", "Any true class"]);
  const getLabel = () => selectValid(["", ...labels.map(String)], state.label);
  let rowCount = PAGE_SIZE;

  function renderName({ name, view }) {
    if (view === null) return name;
    const onclick = () => revealView(view);
    return createElement("button", { className: "link", onclick }, name);
  }

  function renderPrediction({ predicted, misclassified }) {
    const name = classNames[predicted];
    return misclassified ? createElement("span", { className: "wrong" }, `✗ ${name}`) : name;
  }

  const getSortColumn = () => columns.find(({ key }) => key === state.sort) ?? columns[0];

  function createComparator() {
    const { getCell, className } = getSortColumn();
    return (first, second) => {
      const [a, b] = [getCell(first), getCell(second)];
      if (!a || !b) return !a - !b;
      return (
        (state.descending ? -1 : 1) *
        (className === "number" ? a[0] - b[0] : collator.compare(a[0], b[0]))
      );
    };
  }

  const splitWords = (text) =>
    text
      .toLowerCase()
      .split(/[\s_-]+/)
      .filter(Boolean);

  function matchesFilters({ name, label, predicted, outcome, misclassified, view }) {
    const text = [name, classNames[label], classNames[predicted], outcome].join(" ").toLowerCase();
    return (
      splitWords(state.search).every((word) => text.includes(word)) &&
      (getLabel() === "" || String(label) === getLabel()) &&
      (misclassified || !state.misclassified) &&
      (view !== null || !state.viewable)
    );
  }

  function renderRow(shape) {
    const cells = columns.map(({ title, className = "", getCell, renderContent }, index) => {
      const node = createElement(
        index ? "td" : "th",
        { className },
        renderContent?.(shape) ?? getCell(shape)?.[1] ?? "",
      );
      node.dataset.label = title;
      return node;
    });
    return createElement("tr", {}, ...cells);
  }

  const headings = columns.map((column) => {
    const onclick = () =>
      updateState({
        sort: column.key,
        descending: column === getSortColumn() && !state.descending ? "1" : "",
      });
    return createElement(
      "th",
      { className: column.className === "number" ? "number" : "" },
      createElement("button", { onclick }, column.title),
    );
  });

  function render() {
    const matches = shapes.filter(matchesFilters).sort(createComparator());
    const shown = matches.slice(0, rowCount);
    const order = state.descending ? "descending" : "ascending";
    headings.forEach(
      (heading, i) => (heading.ariaSort = columns[i] === getSortColumn() ? order : null),
    );
    getElement("shapes").tBodies[0].replaceChildren(...shown.map(renderRow));
    const gaps = protocols.length ? ` The gaps are under ${getProtocol()}.` : "";
    getElement("listed").textContent = `${shown.length} of ${shapes.length} shapes are listed.${gaps}`;
    getElement("more").hidden = shown.length === matches.length;
    getElement("search").value = state.search;
    for (const key of ["misclassified", "viewable"])
      getElement(`only-${key}`).checked = Boolean(state[key]);
    renderButtons(getElement("list-protocol"), toOptions(protocols), getProtocol(), (value) =>
      updateState({ protocol: value }),
    );
    renderSelect(getElement("label"), labelOptions, getLabel());
    setViewOrder(matches.map(({ view }) => view).filter((view) => view !== null));
  }

  getElement("shapes").tHead.append(createElement("tr", {}, ...headings));
  getElement("label").onchange = (event) => updateState({ label: event.target.value });
  getElement("search").oninput = (event) => updateState({ search: event.target.value });
  for (const key of ["misclassified", "viewable"]) {
    getElement(`only-${key}`).oninput = (event) => updateState({ [key]: event.target.checked ? "1" : "" });
  }
  getElement("more").onclick = () => {
    rowCount += PAGE_SIZE;
    render();
  };
  observe(["search", "label", "misclassified", "viewable", "sort", "descending", "protocol"], render);
}
