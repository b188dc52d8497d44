// Finds the node or edge at a pointer position. Edges overlap, so they are ranked by distance, not by z-order.

const MAX_EDGE_DISTANCE = 10; // screen pixels
// Within these distances, a focused and then a highlighted edge takes priority over a nearer edge.
const PRIORITY_DISTANCES = { focused: 6, highlighted: 4 };
const SEGMENTS_PER_CURVE = 24;
const polylineCache = new Map();

// Flattens the cubic Bézier curves of an edge. getPointAtLength would take half a second on a dense picture.
function flattenPath(path) {
  const coordinates = path.getAttribute("d").match(/-?[\d.]+/g).map(Number);
  const points = [];
  for (let start = 0; start + 8 <= coordinates.length; start += 6) {
    for (let k = 0; k <= SEGMENTS_PER_CURVE; k++) {
      const t = k / SEGMENTS_PER_CURVE;
      const weights = [(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t ** 2 * (1 - t), t ** 3];
      const interpolate = (axis) => weights.reduce((sum, w, n) => sum + w * coordinates[start + 2 * n + axis], 0);
      points.push({ x: interpolate(0), y: interpolate(1) });
    }
  }
  return points;
}

function getPolyline(edge) {
  if (!polylineCache.has(edge.id)) polylineCache.set(edge.id, flattenPath(edge.querySelector(".line")));
  return polylineCache.get(edge.id);
}

function computeDistance(point, polyline) {
  let minimum = Infinity;
  for (let k = 1; k < polyline.length; k++) {
    const [start, end] = [polyline[k - 1], polyline[k]];
    const [dx, dy, px, py] = [end.x - start.x, end.y - start.y, point.x - start.x, point.y - start.y];
    const t = Math.max(0, Math.min(1, (px * dx + py * dy) / (dx * dx + dy * dy) || 0));
    minimum = Math.min(minimum, Math.hypot(px - t * dx, py - t * dy));
  }
  return minimum;
}

// Returns the id of the node or edge at a pointer event, or null. `selectedId` gets no priority, so that the
// edges next to a selected edge stay reachable.
function findElementId(svg, event, selectedId) {
  const label = event.target.closest("[data-edge]");
  if (label) return label.dataset.edge;
  const element = event.target.closest(".node, .edge"); // an edge's paths ignore the pointer; its label does not
  if (element) return element.id;

  const matrix = svg.getScreenCTM();
  const point = new DOMPoint(event.clientX, event.clientY).matrixTransform(matrix.inverse());
  const candidates = [...svg.querySelectorAll(".edge")]
    .map((edge) => ({ edge, distance: computeDistance(point, getPolyline(edge)) * matrix.a }))
    .filter(({ distance }) => distance <= MAX_EDGE_DISTANCE)
    .sort((a, b) => a.distance - b.distance);
  const prioritized = Object.entries(PRIORITY_DISTANCES).flatMap(([className, limit]) =>
    candidates.filter(({ edge, distance }) => distance <= limit && edge.classList.contains(className)));
  return (prioritized.find(({ edge }) => edge.id !== selectedId) ?? candidates[0])?.edge.id ?? null;
}
