// The entry point of every page.

import { getElement, readJson } from "dom";
import { observe, scrollToLinkedView, state, updateState } from "state";

// `state.toggled` lists the collapsible sections that differ from their initial state.
const sections = [...document.querySelectorAll("details[id]")];
const initiallyOpen = new Set(sections.filter((section) => section.hasAttribute("data-open")));
observe(["toggled"], () => {
  for (const section of sections)
    section.open = initiallyOpen.has(section) !== state.toggled.includes(section.id);
});
for (const section of sections)
  section.ontoggle = () => {
    const toggled = sections.filter((other) => other.open !== initiallyOpen.has(other));
    const ids = toggled.map(({ id }) => id);
    if (String(ids) !== String(state.toggled)) updateState({ toggled: ids });
  };

if (getElement("viewer")) await import("viewer");
if (getElement("list")) (await import("list")).setUpShapeList(readJson("overview-data"));
if (getElement("curves")) (await import("classes")).setUpClassCurves(readJson("overview-data"));
// After a reload or Back, the browser restores its own scroll position.
if (performance.getEntriesByType("navigation")[0]?.type === "navigate") scrollToLinkedView();
