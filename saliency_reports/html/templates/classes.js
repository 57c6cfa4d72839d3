// Each method's mean curves, over all classes or for one.

import { addTooltips, computeTicks, renderChart } from "charts";
import { createElement, getElement, readJson, renderButtons, renderSelect } from "dom";
import { selectValid, toOptions } from "dom";
import { observe, state, updateState } from "state";

const { steps: stepNotes } = readJson("viewer-data");

export function setUpClassCurves({ classNames, methods, protocols, areProbabilities }) {
  function render() {
    const protocol = selectValid(protocols, state.protocol);
    const scored = methods.filter((method) => method.protocols[protocol]);
    const options = scored[0].protocols[protocol].map(({ index, shapes }) =>
      index === null ? ["", "All classes"] : [String(index), `${classNames[index]} (${shapes})`],
    );
    const selected = selectValid(
      options.map(([value]) => value),
      state.class,
    );
    const means = scored.flatMap(({ name, colour, protocols }) => {
      const entry = protocols[protocol].find(({ index }) => String(index ?? "") === selected);
      return entry ? [{ name, colour, ...entry }] : [];
    });
    const createLegendEntry = ({ name, colour, gap }) =>
      createElement(
        "span",
        {},
        createElement("i", { style: `background: ${colour}` }),
        name,
        createElement("small", {}, ` gap ${gap}`),
      );
    renderSelect(getElement("class"), options, selected);
    getElement("class").hidden = options.length <= 2;
    renderButtons(getElement("class-protocol"), toOptions(protocols), protocol, (value) =>
      updateState({ protocol: value }),
    );
    getElement("legend").replaceChildren(...means.map(createLegendEntry));
    const scores = means.flatMap(({ curves }) => [...curves.deletion, ...curves.insertion]);
    for (const [curveType, steps] of [
      ["deletion", "fractions"],
      ["insertion", "inserted_fractions"],
    ]) {
      const lines = means.map(({ name, colour, curves }) => ({
        name,
        colour,
        x: curves[steps],
        y: curves[curveType],
      }));
      renderChart(getElement(`class-${curveType}`), lines, computeTicks(scores, areProbabilities, 4));
      addTooltips(getElement(`class-${curveType}`), lines);
      getElement(`${curveType}-axis`).textContent =
        `Fraction of the most important points ${stepNotes[protocol][curveType].verb}`;
    }
  }

  getElement("class").onchange = (event) => updateState({ class: event.target.value });
  observe(["class", "protocol"], render);
}
