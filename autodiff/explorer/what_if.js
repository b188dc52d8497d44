// What if: recomputes the pass when one number is changed, and compares the change in J with its tangent.

const PLOT = { left: 52, right: 396, top: 8, bottom: 168, sampleCount: 80, minRadius: 2 };
const whatIf = {
  index: 0, // of the selected variable
  anchor: null, // the program's inputs, and J and the variable's value and slope, where the tangent touches
  change: 0, // of the variable, from the anchor
  radius: 0, // of the plotted interval around the anchor
  descent: null, // the predicted and the actual change in J of a descent step, until the next change
};

const evaluateInputs = (inputs) => evaluateProgram(model.what_if.program, inputs);
const getInputs = (change = whatIf.change) => whatIf.anchor.inputs.map((x, k) => (k === whatIf.index ? x + change : x));
const formatValue = (x) => formatNumber(x, model.what_if.digits);
const getRow = () => Number(model.sequences[state.sequence].label);
const isSelectable = ({ row }) => row === null || row === getRow();
const findVariable = (id) => model.what_if.variables.findIndex((v) => v.element_id === id && isSelectable(v));

// Selects a variable, with its tangent at `inputs`. A z that was moved returns to its weighted sum.
function setAnchor(index, movedInputs = getInputs()) {
  const { variables } = model.what_if;
  const inputs = movedInputs.map((x, k) => (variables[k].kind === "sum" ? 0 : x));
  const [outputs, { kind, row, element_id }] = [evaluateInputs(inputs), variables[index]];
  const value = kind === "sum" ? outputs[`${row}:${element_id.replace("unit", "z")}`] : inputs[index];
  const anchor = { inputs, outputs, value, slope: outputs[`slope:${index}`] };
  Object.assign(whatIf, { index, anchor, change: 0, radius: PLOT.minRadius, descent: null });
}

function setChange(change) {
  Object.assign(whatIf, { change, radius: Math.max(whatIf.radius, Math.ceil(Math.abs(change))), descent: null });
  renderPage();
}

function selectVariable(id) {
  if (findVariable(id) >= 0) setAnchor(findVariable(id));
  renderPage();
}

// Returns the number in a text field, or null after marking the field as invalid.
function readField(id, minimum = -Infinity) {
  const value = parseNumber(getElement(id).value)?.value;
  getElement(id).ariaInvalid = !(value >= minimum);
  return value >= minimum ? value : null;
}

function takeDescentStep() {
  const rate = readField("rate", 0);
  if (rate === null) return getElement("rate").focus();
  setAnchor(whatIf.index);
  const { inputs, outputs } = whatIf.anchor;
  const gradient = model.what_if.variables.map(({ kind }, k) => (kind === "weight" ? outputs[`slope:${k}`] : 0));
  setAnchor(whatIf.index, inputs.map((x, k) => x - rate * gradient[k]));
  whatIf.descent = [-rate * sumNumbers(gradient.map((x) => x * x)), whatIf.anchor.outputs.J - outputs.J];
  renderPage();
}

// Returns up to six round numbers from `low` to `high`.
function listTicks(low, high) {
  const power = 10 ** Math.floor(Math.log10((high - low) / 5));
  const step = power * [1, 2, 5, 10].find((factor) => (high - low) / (factor * power) <= 5);
  return Array.from({ length: 6 }, (_, k) => (Math.ceil(low / step) + k) * step).filter((tick) => tick <= high);
}

function renderPlot(cost, name) {
  const [{ left, right, top, bottom, sampleCount }, { anchor, change, radius }] = [PLOT, whatIf];
  const changes = Array.from({ length: sampleCount + 1 }, (_, k) => radius * ((2 * k) / sampleCount - 1));
  const curve = changes.map((dx) => [dx, evaluateInputs(getInputs(dx)).J]).filter(([, J]) => Number.isFinite(J));
  const [lowest, highest] = [Math.min, Math.max].map((select) => select(...curve.map(([, J]) => J)));
  const margin = Math.max((highest - lowest) / 8, 1e-9 * Math.abs(highest)) || 1;
  const toX = (dx) => left + ((dx + radius) / (2 * radius)) * (right - left);
  const toY = (J) => bottom + ((J - lowest + margin) / (highest - lowest + 2 * margin)) * (top - bottom);
  const toTangent = (dx) => [dx, anchor.outputs.J + anchor.slope * dx];
  const paths = {
    "cost-curve": curve, tangent: [-radius, radius].map(toTangent),
    "cost-point": [[change, cost]], "tangent-point": [toTangent(change)],
  };
  for (const [id, points] of Object.entries(paths)) {
    const coordinates = points.map(([dx, J]) => [toX(dx), toY(J)]).filter((xy) => xy.every((x) => Math.abs(x) < 1e9));
    getElement(id).setAttribute("d", coordinates.length ? `M${coordinates.join(" ")}h0` : "");
  }
  const formatLabel = (text, x, y, end = "") => `<text class="note small ${end}" x=${x} y=${y}><tspan>${text}</text>`;
  let axes = formatLabel(model.what_if.symbols.J, 6, top) + formatLabel(name, left - 18, bottom + 12, "end");
  for (const J of listTicks(lowest - margin, highest + margin)) {
    axes += `<path class="grid" d="M${left} ${toY(J)}H${right}"/>${formatLabel(formatNumber(J, 4), 46, toY(J), "end")}`;
  }
  for (const x of listTicks(anchor.value - radius, anchor.value + radius)) {
    axes += formatLabel(formatNumber(x, 4), toX(x - anchor.value), bottom + 12);
  }
  setHtml("axes", axes);
}

function renderComparison(cost, { kind, name, gradient_name }) {
  const [{ anchor, change, descent }, { symbols, m }] = [whatIf, model.what_if];
  const formatName = (placeholder) => `<math><mi>${placeholder}</mi></math>`;
  const [J, divisor] = [formatName(symbols.J), kind === "sum" && m > 1 ? `/${formatName(symbols.m)}` : ""];
  const slope = (kind === "input" ? `∂${J}/∂${formatName(name)}` : formatName(gradient_name)) + divisor;
  const [predicted, actual] = descent ?? [anchor.slope * change, cost - anchor.outputs.J];
  let cause = `Move it a little: ${J} should change by that slope times the move.`;
  if (change) cause = `You moved it by ${formatValue(change)}. Multiply that by the slope to predict how ${J} changes.`;
  if (descent) cause = `Each weight moved against its gradient. ${actual > 0 ? `${J} rose: lower the rate.` : ""}`;
  setHtml("slope", `At ${formatValue(anchor.value)}, the tangent's slope is ${slope} = ${formatValue(anchor.slope)}.`);
  setHtml("cause", cause);
  setHtml("predicted", formatValue(predicted));
  setHtml("actual", formatValue(actual));
  getElement("sum-note").hidden = kind !== "sum";
}

// Returns the styles of `entries`, which are [element id, number] pairs, on one scale.
function computeStyles(entries) {
  const largest = Math.max(...entries.map(([, x]) => Math.abs(x)).filter(Number.isFinite));
  const getColor = (x) => `var(--${x > 0 ? "positive" : x < 0 ? "negative" : "neutral"})`;
  return entries.map(([id, x]) => [id, [getColor(x), Math.min(Math.abs(x) / largest, 1) || 0]]);
}

// Returns the panel that shows the program's `outputs` in the picture.
function buildWhatIfPanel(outputs, { kind, element_id }) {
  const { variables, symbols: { J, D, delta } } = model.what_if;
  const rowEntries = Object.entries(outputs).filter(([key]) => key.startsWith(`${getRow()}:`));
  const numbers = rowEntries.map(([key, x]) => [key.split(":")[1], x]);
  const deltas = numbers.filter(([id]) => id.startsWith("delta")).map(([id, x]) => [id.replace("delta", "unit"), x]);
  const gradients = variables.filter(({ row }) => row === null).map((v, k) => [v.element_id, outputs[`slope:${k}`]]);
  const formatEntries = (entries) => Object.fromEntries(entries.map(([id, x]) => [id, formatValue(x)]));
  const [, l, j] = element_id.split("-");
  const labeledIds = `^weight-${{ weight: `${l}-${j}-`, sum: `${l - 1}-${j}-`, input: `1-\\d+-${j}$` }[kind]}`;
  const caption = `<strong id="cost">${J} = ${formatValue(outputs.J)}</strong> Click a line or a unit to change it.`;
  const legend = `Lines and their labels show the gradient ${D}, and fills the error ${delta}: blue is positive.`;
  return {
    title: "What if it changes?", blocks: [], focused_ids: [element_id], highlighted_ids: [], is_backward: false,
    texts: { ...formatEntries(numbers), caption, legend },
    styles: Object.fromEntries([deltas, gradients].flatMap(computeStyles)),
    edge_labels: formatEntries(gradients.filter(([id]) => id.match(labeledIds))),
  };
}

// Renders the controls, and returns the panel for the picture.
function renderWhatIf() {
  const { variables } = model.what_if;
  if (!isSelectable(variables[whatIf.index])) setAnchor(findVariable(variables[whatIf.index].element_id));
  const [{ index, anchor, change, radius }, outputs] = [whatIf, evaluateInputs(getInputs())];
  const options = variables.filter(isSelectable).map((v) => `<option value="${v.element_id}">${v.kind} ${v.name}`);
  setHtml("variable", options.join(""));
  getElement("variable").value = variables[index].element_id;
  Object.assign(getElement("change"), { min: -radius, max: radius, step: radius / 200, value: change });
  const field = { value: formatValue(anchor.value + change), ariaInvalid: false };
  if (document.activeElement.id !== "value") Object.assign(getElement("value"), field);
  renderPlot(outputs.J, variables[index].name);
  renderComparison(outputs.J, variables[index]);
  return buildWhatIfPanel(outputs, variables[index]);
}

function createWhatIfControls() {
  const [{ program, expected_cost }, slider] = [model.what_if, getElement("change")];
  setAnchor(findVariable("weight-1-1-1"), Object.values(program.inputs));
  if (!(Math.abs(whatIf.anchor.outputs.J - expected_cost) <= 1e-9 * Math.abs(expected_cost) + 1e-15)) {
    return model.notes.push("“What if” is absent: the activation or the loss gave another result when traced.");
  }
  getElement("what-if-toggle").hidden = false;
  getElement("what-if-toggle").onclick = () => {
    if (findVariable(state.selectedId) >= 0) setAnchor(findVariable(state.selectedId));
    updateState({ isWhatIf: !state.isWhatIf, selectedId: null });
  };
  getElement("variable").onchange = (event) => selectVariable(event.target.value);
  getElement("value").oninput = () => {
    if (readField("value") !== null) setChange(readField("value") - whatIf.anchor.value);
  };
  slider.oninput = () => setChange(slider.valueAsNumber);
  getElement("descend").onclick = takeDescentStep;
  getElement("reset").onclick = () => {
    setAnchor(whatIf.index, Object.values(program.inputs));
    renderPage();
  };
}
