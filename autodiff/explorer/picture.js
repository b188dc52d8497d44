// Applies a panel of the page model to the SVG picture: texts, styles, highlights and edge labels.

const MAX_ANIMATED_EDGES = 24;
const LABEL_HEIGHT = 18;

function showTexts(svg, texts, newTexts) {
  for (const element of svg.querySelectorAll(".number")) {
    element.textContent = texts[element.id] ?? "?";
    element.classList.toggle("unknown", !(element.id in texts));
    element.classList.toggle("new", element.id in newTexts);
  }
}

function showStyles(svg, styles) {
  for (const element of svg.querySelectorAll(".node, .edge")) {
    const [color, magnitude] = styles[element.id] ?? ["var(--neutral)", 0];
    element.style.cssText = `--color:${color};--magnitude:${magnitude};--tint:${Math.sqrt(magnitude)}`;
  }
}

function showHighlights(svg, panel) {
  const focusedIds = new Set(panel.focused_ids);
  const highlightedIds = new Set([...focusedIds, ...panel.highlighted_ids]);
  for (const element of svg.querySelectorAll(".node, .edge, .target")) {
    element.classList.toggle("focused", focusedIds.has(element.id));
    element.classList.toggle("highlighted", highlightedIds.has(element.id));
  }
  svg.classList.toggle("dimmed", panel.highlighted_ids.length > 0);
  svg.classList.toggle("static", svg.querySelectorAll(".edge.highlighted").length > MAX_ANIMATED_EDGES);
}

function appendSvgElement(parent, name, attributes) {
  const element = parent.appendChild(document.createElementNS(parent.namespaceURI, name));
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  return element;
}

function showEdgeLabels(svg, labels) {
  getElement("edge-labels")?.remove();
  const layer = appendSvgElement(svg, "g", { id: "edge-labels" });
  const paths = Object.keys(labels).map((id) => [id, getElement(id).querySelector(".line")]);
  // Edges that share one endpoint are labeled near the other, where they are furthest apart, unless that is taken.
  const sharesStart = new Set(paths.map(([, path]) => path.getPointAtLength(0).y)).size === 1;
  const placed = [];
  for (const [id, path] of paths) {
    const [length, width] = [path.getTotalLength(), 7 * labels[id].length + 12];
    const ends = [[0, width / 2 + 5], [length, -width / 2 - 5]].map(([endpoint, inset]) => (
      { x: path.getPointAtLength(endpoint).x + inset, y: path.getPointAtLength(endpoint + inset).y }));
    const candidates = [...ends.slice(paths.length > 1 ? Number(sharesStart) : 2), path.getPointAtLength(length / 2)];
    const isClear = ({ x, y }) => placed.every((p) => Math.abs(p.x - x) > width || Math.abs(p.y - y) > LABEL_HEIGHT);
    const { x, y } = candidates.find(isClear) ?? candidates[0];
    placed.push({ x, y });
    const style = getElement(id).style.cssText;
    const label = appendSvgElement(layer, "g", { id: `label-${id}`, "data-edge": id, style });
    const rectangle = { x: x - width / 2, y: y - LABEL_HEIGHT / 2, width, height: LABEL_HEIGHT };
    appendSvgElement(label, "rect", { class: "label", rx: LABEL_HEIGHT / 2, ...rectangle });
    appendSvgElement(label, "text", { x, y }).textContent = labels[id];
  }
}
