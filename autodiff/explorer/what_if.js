// What if: recomputes the pass when one number is changed, and compares the change in J with its tangent.

const PLOT = { left: 52, right: 396, top: 8, bottom: 168, sampleCount: 80, minRadius: 2 };
const whatIf = {
  inputs: [], // of the program, one for each variable
  index: 0, // of the selected variable
  anchor: null, // the inputs and outputs at the point where the tangent touches
  radius: 0, // of the plotted interval, around the anchor
  descent: null, // the predicted and the actual change in J of the last descent step, until another change
};

const evaluateInputs = (inputs) => evaluateProgram(model.what_if.program, inputs);
const formatValue = (x) => formatNumber(x, model.what_if.digits);
const formatName = (placeholder) => `<math><mi>${placeholder}</mi></math>`;
const getAnchor = (name) => whatIf.anchor.outputs[`${name}:${whatIf.index}`];
const getRow = () => Number(model.sequences[state.sequence].label);
const isSelectable = ({ row }) => row === null || row === getRow();
const findVariable = (id) => model.what_if.variables.findIndex((v) => v.element_id === id && isSelectable(v));

// Changes.

// Selects a variable and draws the tangent at `inputs`. A z that was moved returns to its weighted sum.
function setAnchor(index, inputs) {
  inputs = inputs.map((x, k) => (model.what_if.variables[k].kind === "sum" ? 0 : x));
  Object.assign(whatIf, { index, inputs, anchor: { inputs, outputs: evaluateInputs(inputs) }, descent: null });
  whatIf.radius = Math.max(PLOT.minRadius, Math.abs(getAnchor("value")) / 2);
}

// Returns the inputs at which the selected variable has `value`.
function computeInputs(value) {
  const { anchor: { inputs }, index } = whatIf;
  return inputs.with(index, inputs[index] - getAnchor("value") + value);
}

function setValue(value) {
  const radius = Math.max(whatIf.radius, Math.abs(value - getAnchor("value")));
  Object.assign(whatIf, { inputs: computeInputs(value), radius, descent: null });
  renderPage();
}

// Sets the value at `fraction` of the plotted interval, rounded to a short number.
function dragValue(fraction) {
  const step = 10 ** Math.floor(Math.log10(whatIf.radius / 100));
  const count = Math.trunc(((2 * Math.max(0, Math.min(fraction, 1)) - 1) * whatIf.radius) / step + 1e-9 * Math.sign(fraction - 0.5));
  setValue(getAnchor("value") + count * step);
}

function selectVariable(id) {
  if (findVariable(id) >= 0) setAnchor(findVariable(id), whatIf.inputs);
  renderPage();
}

function takeDescentStep() {
  const rate = readInput("rate", 0);
  if (rate === null) return getElement("rate").focus();
  setAnchor(whatIf.index, whatIf.inputs);
  const before = whatIf.anchor.outputs;
  const changes = model.what_if.variables.map(({ kind }, k) => (kind === "weight" ? -rate * before[`slope:${k}`] : 0));
  setAnchor(whatIf.index, whatIf.inputs.map((x, k) => x + changes[k]));
  const predicted = sumNumbers(changes.map((change, k) => change && change * before[`slope:${k}`]));
  whatIf.descent = { predicted, actual: whatIf.anchor.outputs.J - before.J };
  renderPage();
}

// Returns the number in a text field, or null after marking the field as invalid.
function readInput(id, minimum = -Infinity) {
  const value = parseNumber(getElement(id).value)?.value;
  getElement(id).ariaInvalid = !(value >= minimum);
  return value >= minimum ? value : null;
}

// Rendering.

function listTicks(low, high) {
  const power = 10 ** Math.floor(Math.log10((high - low) / 5));
  const step = power * [1, 2, 5, 10].find((factor) => (high - low) / (factor * power) <= 5);
  const ticks = Array.from({ length: 6 }, (_, k) => (Math.ceil(low / step) + k) * step);
  return ticks.filter((tick) => tick <= high);
}

function renderPlot(value, cost) {
  const { left, right, top, bottom, sampleCount } = PLOT;
  const [start, end] = [getAnchor("value") - whatIf.radius, getAnchor("value") + whatIf.radius];
  const predictCost = (x) => whatIf.anchor.outputs.J + getAnchor("slope") * (x - getAnchor("value"));
  const curve = Array.from({ length: sampleCount + 1 }, (_, k) => start + ((end - start) * k) / sampleCount)
    .map((x) => [x, evaluateInputs(computeInputs(x)).J]).filter(([, y]) => Number.isFinite(y));
  const [lowest, highest] = [Math.min, Math.max].map((select) => select(...curve.map(([, y]) => y)));
  const margin = Math.max((highest - lowest) / 8, 1e-9 * Math.abs(highest)) || 1;
  const [low, high] = [lowest - margin, highest + margin];
  const toX = (x) => left + ((x - start) / (end - start)) * (right - left);
  const toY = (y) => bottom + ((y - low) / (high - low)) * (top - bottom);
  const formatPath = (className, points) => {
    const coordinates = points.map(([x, y]) => [toX(x), toY(y)]).filter((point) => point.every(Number.isFinite));
    return coordinates.length ? `<path class="${className}" d="M${coordinates.join(" ")}h0"/>` : "";
  };
  const formatLabel = (text, x, y, className = "") => `<text class="note small ${className}" x="${x}" y="${y}">${text}</text>`;
  const { name } = model.what_if.variables[whatIf.index];
  setHtml("plot", [
    ...listTicks(low, high).map((y) => formatPath("grid", [[start, y], [end, y]]) + formatLabel(formatNumber(y, 3), left - 6, toY(y), "end")),
    ...listTicks(start, end).map((x) => formatLabel(formatNumber(x, 3), toX(x), bottom + 12)),
    formatLabel(`<tspan>${model.what_if.symbols.J}</tspan>`, 6, (top + bottom) / 2),
    formatLabel(`<tspan>${name}</tspan>`, left - 18, bottom + 12, "end"),
    `<g style="clip-path: xywh(0 0 100% ${bottom}px) view-box">`,
    formatPath("curve curve-0", curve),
    formatPath("curve curve-1", [start, end].map((x) => [x, predictCost(x)])),
    formatPath("curve curve-2", [[value, cost], [value, predictCost(value)]]),
    formatPath("marker curve-1", [[value, predictCost(value)]]),
    formatPath("marker curve-0", [[value, cost]]),
  ].join(""));
  getElement("value-slider").value = (100 * (value - start)) / (end - start);
}

function renderComparison(value, cost) {
  const { name, slope_name, kind } = model.what_if.variables[whatIf.index];
  const [J, slope, change] = [formatName(model.what_if.symbols.J), getAnchor("slope"), value - getAnchor("value")];
  const { predicted, actual } = whatIf.descent ?? { predicted: slope * change, actual: cost - whatIf.anchor.outputs.J };
  let cause = `Move it a little: ${J} should change by that slope times the move.`;
  if (change) cause = `You moved it by ${formatValue(change)}, and the slope times that predicts the change in ${J}.`;
  if (whatIf.descent) cause = `Each weight moved against its gradient.${actual > 0 ? ` ${J} rose: try a smaller rate.` : ""}`;
  setHtml("comparison", `
    <p>At ${formatName(name)} = ${formatValue(getAnchor("value"))}, the tangent's slope is ${slope_name} = ${formatValue(slope)}.</p>
    <p>${cause}</p>
    <div class="row">
      <span><i class="stroke curve-1"></i>Predicted change <b id="predicted">${formatValue(predicted)}</b></span>
      <span><i class="stroke curve-0"></i>Actual change <b id="actual">${formatValue(actual)}</b></span>
    </div>
    ${kind === "sum" ? `<p class="aside">It returns to its weighted sum when you select another number or take a step.</p>` : ""}`);
}

// Returns the styles of `entries`, which are [element id, number] pairs, on one scale.
function computeStyles(entries) {
  const largest = Math.max(...entries.map(([, x]) => Math.abs(x)).filter(Number.isFinite));
  const getColor = (x) => `var(--${x > 0 ? "positive" : x < 0 ? "negative" : "neutral"})`;
  return Object.fromEntries(entries.map(([id, x]) => [id, [getColor(x), Math.min(Math.abs(x) / largest, 1) || 0]]));
}

// Renders the controls, and returns the panel for the picture.
function renderWhatIf() {
  const { variables, symbols } = model.what_if;
  if (!isSelectable(variables[whatIf.index])) setAnchor(findVariable(variables[whatIf.index].element_id), whatIf.inputs);
  const [variable, outputs] = [variables[whatIf.index], evaluateInputs(whatIf.inputs)];
  const value = outputs[`value:${whatIf.index}`];
  const groups = Map.groupBy(variables.filter(isSelectable), ({ kind }) => kind);
  const formatOption = ({ element_id, name }) => `<option value="${element_id}">${name}</option>`;
  setHtml("variable", [...groups].map(([kind, group]) => `<optgroup label="${kind}s">${group.map(formatOption).join("")}</optgroup>`).join(""));
  getElement("variable").value = variable.element_id;
  if (document.activeElement.id !== "value") Object.assign(getElement("value"), { value: formatValue(value), ariaInvalid: false });
  renderPlot(value, outputs.J);
  renderComparison(value, outputs.J);

  const prefix = `${getRow()}:`;
  const numbers = Object.entries(outputs).filter(([key]) => key.startsWith(prefix)).map(([key, x]) => [key.slice(prefix.length), x]);
  const deltas = numbers.filter(([id]) => id.startsWith("delta")).map(([id, x]) => [id.replace("delta", "unit"), x]);
  const gradients = groups.get("weight").map(({ element_id }, k) => [element_id, outputs[`slope:${k}`]]);
  const formatEntries = (entries) => Object.fromEntries(entries.map(([id, x]) => [id, formatValue(x)]));
  const example = model.sequences.length > 1 ? ` The boxes show <strong>example ${getRow()}</strong>.` : "";
  return {
    title: "What if it changes?",
    blocks: [],
    texts: formatEntries(numbers),
    temporary_texts: {
      caption: `<strong id="cost">${symbols.J} = ${formatValue(outputs.J)}</strong> Click a line or a unit to change it.${example}`,
      legend: `Lines and their labels show the gradient ${symbols.D}, and fills the error ${symbols.delta}: blue is positive.`,
    },
    styles: { ...computeStyles(deltas), ...computeStyles(gradients) },
    focused_ids: [variable.element_id],
    highlighted_ids: [],
    edge_labels: formatEntries(gradients.filter(([id]) => variable.edge_ids.includes(id))),
  };
}

function createWhatIfControls() {
  const { variables, expected_cost } = model.what_if;
  const reset = () => setAnchor(whatIf.index, variables.map((variable) => variable.initial_value));
  whatIf.index = variables.findIndex(({ element_id }) => element_id === "weight-1-1-1");
  reset();
  if (!(Math.abs(whatIf.anchor.outputs.J - expected_cost) <= 1e-9 * Math.abs(expected_cost) + 1e-15)) {
    return model.notes.push("“What if” is absent: the activation or the loss gave another result when it was traced.");
  }
  getElement("what-if-toggle").hidden = false;
  getElement("what-if-toggle").onclick = () => {
    if (findVariable(state.selectedId) >= 0) setAnchor(findVariable(state.selectedId), whatIf.inputs);
    updateState({ isWhatIf: !state.isWhatIf, selectedId: null });
  };
  getElement("variable").onchange = (event) => selectVariable(event.target.value);
  getElement("value").oninput = () => readInput("value") !== null && setValue(readInput("value"));
  getElement("value-slider").oninput = (event) => dragValue(event.target.value / 100);
  getElement("plot").onpointerdown = getElement("plot").onpointermove = (event) => {
    const { x } = new DOMPoint(event.clientX, 0).matrixTransform(getElement("plot").getScreenCTM().inverse());
    if (event.buttons === 1) dragValue((x - PLOT.left) / (PLOT.right - PLOT.left));
  };
  getElement("descend").onclick = takeDescentStep;
  getElement("reset").onclick = () => (reset(), renderPage());
}
