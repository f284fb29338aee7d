// Returns a description of each clipped or misplaced element. Only a phone may scroll a table sideways.
({ isPhone, isPrint }) => {
  const faults = new Set();
  const addFault = (kind, element) => faults.add(`${kind}: ${element.textContent.trim().slice(0, 40)}`);
  const select = (selector) => document.querySelectorAll(selector);
  const getBox = (element) => element.getBoundingClientRect();
  const isWithin = (inner, outer) => inner.left >= outer.left - 1 && inner.right <= outer.right + 1;

  if (!isPrint) select("details").forEach((details) => (details.open = true));
  for (const element of select("details > :not(summary)")) {
    if (!element.checkVisibility()) addFault("hidden", element);
  }
  const root = document.documentElement;
  if (root.scrollWidth > root.clientWidth) faults.add("the page scrolls sideways");
  for (const element of select("div, section, table")) {
    const isScrollable = getComputedStyle(element).overflowY !== "visible";
    if (isScrollable && element.scrollHeight > element.clientHeight + 1) addFault("hidden rows", element);
  }
  for (const element of select("th, td, li, p, summary, h1, h2, h3, h4, .tile, .timeline span")) {
    const box = getBox(element);
    if (!box.width) continue;
    if (element.scrollWidth > element.clientWidth + 1 && !element.querySelector("svg")) {
      addFault("overflows its cell", element);
    }
    const mayScroll = isPhone && element.closest(".scroll");
    const container = element.closest(".scroll, section, body");
    if (!mayScroll && !isWithin(box, getBox(container))) addFault("clipped", element);
  }
  for (const container of select(".scroll")) {
    container.scrollLeft = container.scrollWidth;
    for (const name of container.querySelectorAll("tbody th:first-child")) {
      if (!isWithin(getBox(name), getBox(container))) addFault("name scrolls away", name);
      if (container.scrollLeft && getBox(name).width > 0.6 * container.clientWidth) addFault("name covers row", name);
    }
    container.scrollLeft = 0;
  }
  for (const text of select(".charts text, .chart text")) {
    if (getBox(text).width && !isWithin(getBox(text), getBox(text.ownerSVGElement))) addFault("clipped", text);
  }
  const range = document.createRange();
  for (const heatmap of select(".days")) {
    const [image, dates] = [getBox(heatmap.querySelector("img")), heatmap.querySelectorAll(".dates li")];
    dates.forEach((date, row) => {
      range.selectNodeContents(date);
      const [top, bottom] = [row, row + 1].map((edge) => image.top + (edge * image.height) / dates.length);
      if (getBox(range).top < top || getBox(range).bottom > bottom) addFault("not beside its row", date);
    });
  }
  for (const label of select(".timeline span")) {
    const [box, lane] = [getBox(label), getBox(label.nextElementSibling)];
    if (Math.abs(box.top + box.bottom - lane.top - lane.bottom) > 2) addFault("not beside its row", label);
  }
  return [...faults].slice(0, 10);
};
