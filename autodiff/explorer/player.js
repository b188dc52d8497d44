// The state and the controls of the page. It displays the PageModel of model.py.

async function loadModels() {
  const bytes = Uint8Array.from(atob(getElement("model").textContent), (character) => character.charCodeAt(0));
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"))).json();
}

attachToHost();
const pages = await loadModels();
const PLAY_INTERVAL_MS = 300;
const MAX_SPARSE_EDGES = 120;
let { model, names } = pages[0];
const state = {
  page: 0,
  step: 0,
  sequence: 0,
  notation: model.initial_notation,
  selectedId: null, // the node or edge whose detail panel is open
  fitsPicture: model.is_timeline && !PHONE_QUERY.matches, // a timeline has no highlights to scroll to
  timer: null,
  isWhatIf: false,
};
let svg;

const getLastStep = () => model.sequences[0].steps.length - 1;
const getPanel = (step) => model.panels[model.sequences[state.sequence].steps[step]];
const clampStep = (step) => Math.max(0, Math.min(step, model.problem ? findUnansweredStep() : getLastStep()));

// Rendering.

// A placeholder becomes MathML, SVG or plain text, depending on the element that contains it.
function expandPlaceholders(html) {
  return html.replace(/(<mi>|<tspan>)?\ue000(\d+)\ue001(<\/mi>)?/g, (match, open = "", key, close = "") => {
    const name = names[key]?.[state.notation];
    if (!name) return match;
    return open === "<mi>" && close ? name.mathml : open + (open === "<tspan>" ? name.svg : name.text) + close;
  });
}

function setHtml(id, html) {
  const element = getElement(id);
  element.innerHTML = expandPlaceholders(html);
  for (const key of ["step", "notation"]) {
    for (const version of element.querySelectorAll(`[data-${key}]`)) {
      if (Number(version.dataset[key]) !== state[key]) version.remove();
    }
  }
}

function createPicture() {
  setHtml("picture", model.svg);
  setHtml("page-title", model.title);
  setHtml("title-suffix", model.title_suffix);
  setHtml("notes", model.notes.map((note) => `<div>${note}</div>`).join(""));
  svg = getElement("picture").firstElementChild;
  svg.classList.toggle("dense", svg.querySelectorAll(".edge").length > MAX_SPARSE_EDGES);
  if (model.problem) for (const button of svg.querySelectorAll("[role]")) button.removeAttribute("tabindex");
}

function renderPicture(steps, detail) {
  const panel = detail ?? steps.at(-1);
  const merge = (key) => Object.assign({}, ...steps.map((step) => step[key]), panel[key], panel[`temporary_${key}`]);
  const texts = merge("texts");
  const marksNewTexts = !detail && !model.is_timeline && steps.length > 1;
  showTexts(svg, texts, marksNewTexts ? panel.texts : {});
  for (const id of ["caption", "legend", "image"]) if (id in texts) setHtml(id, texts[id]);
  showStyles(svg, merge("styles"));
  showHighlights(svg, panel);
  showEdgeLabels(svg, panel.edge_labels);
  document.body.classList.toggle("backward", panel.is_backward);
}

function renderPanel(step, detail) {
  const panel = detail ?? step;
  setHtml("title", detail && model.is_timeline ? `${detail.title} · ${step.title}` : panel.title);
  // On a timeline, the details are shown below the figures of the step and not in their place.
  const blocks = detail && model.is_timeline ? [step.blocks[0], ...detail.blocks] : panel.blocks;
  setHtml("body", blocks.map((index) => model.blocks[index]).join(""));
  for (const element of getElement("body").querySelectorAll("[data-by-step]")) {
    const value = element.dataset.byStep.split("|")[state.step];
    if (element instanceof SVGPathElement) element.setAttribute("d", value);
    else element.textContent = value;
  }
  getElement("close").hidden = !detail;
  getElement("text-pane").scrollTop = 0;
}

function markPressed(id, isPressed) {
  getElement(id).querySelectorAll("button").forEach((button, k) => (button.ariaPressed = isPressed(button, k)));
}

function renderControls(step) {
  markPressed("sequences", (_, k) => k === state.sequence);
  markPressed("notations", (_, k) => k === state.notation);
  markPressed("chapters", (button) => !state.isWhatIf && button.textContent === step.chapter);
  getElement("what-if-toggle").ariaPressed = state.isWhatIf;
  // `disabled` would drop the keyboard focus, and in a notebook the arrow keys with it.
  getElement("back").ariaDisabled = state.step === 0;
  getElement("next").ariaDisabled = state.step === clampStep(Infinity);
  getElement("play").textContent = state.timer ? "Pause" : "Play";
  getElement("zoom").textContent = state.fitsPicture ? "Zoom in" : "Show all";
  getElement("slider").value = state.step;
  getElement("count").textContent = `${state.step + 1} / ${getLastStep() + 1}`;
}

function renderLayout() {
  const layOut = () => layOutPanes(svg, state.fitsPicture, model.is_timeline);
  getElement("zoom").hidden = !layOut();
  layOut(); // the zoom button can change the height of the legend
  if (state.step === 0 && !state.selectedId && !model.is_timeline) getElement("picture").scrollLeft = 0;
  scrollToHighlights();
}

function renderPage() {
  const sequence = model.sequences[state.sequence];
  const steps = sequence.steps.slice(0, state.step + 1).map((index) => model.panels[index]);
  const detail = state.isWhatIf ? renderWhatIf() : model.panels[sequence.details[state.selectedId]];
  document.body.classList.toggle("what-if", state.isWhatIf);
  renderPicture(steps, detail);
  renderPanel(steps.at(-1), detail);
  renderControls(steps.at(-1));
  if (model.problem) renderPractice();
  renderLayout();
}

// State changes.

function updateState(changes) {
  applyChanges(changes);
  if (model.problem) saveProgress(state);
  else writeUrlFragment();
}

function applyChanges(changes) {
  Object.assign(state, changes);
  ({ model, names } = pages[state.page]);
  state.step = clampStep(state.step);
  if (!state.isWhatIf) state.sequence = getPanel(state.step).sequence_index ?? state.sequence;
  if ("page" in changes) createChapterButtons();
  if ("page" in changes || "notation" in changes) createPicture();
  renderPage();
}

// At a step that belongs to one sequence, selecting another goes to the step that belongs to that one.
function selectSequence(sequence) {
  const ownStep = model.sequences[sequence].steps.findIndex((k) => model.panels[k].sequence_index === sequence);
  const isOwned = !state.isWhatIf && getPanel(state.step).sequence_index !== null;
  updateState({ sequence, step: isOwned ? ownStep : state.step });
}

// The URL fragment holds the state, so that a reload keeps it and a link can point to a step.
function writeUrlFragment() {
  if (isFramed) return;
  const fields = new URLSearchParams({ step: state.step + 1 });
  if (model.sequences.length > 1) fields.set("show", model.sequences[state.sequence].label);
  const notationKey = Object.keys(model.notation_labels)[state.notation];
  if (state.notation !== model.initial_notation) fields.set("notation", notationKey);
  if (state.selectedId) fields.set("open", state.selectedId);
  if (state.step > 0 || fields.size > 1 || location.hash) history.replaceState(null, "", `#${fields}`);
}

function readUrlFragment() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const isRequested = (name) => name.toLowerCase() === fields.get("notation")?.toLowerCase();
  const notation = Object.entries(model.notation_labels).findIndex((keyAndLabel) => keyAndLabel.some(isRequested));
  applyChanges({
    page: 0,
    step: parseInt(fields.get("step")) - 1 || 0,
    sequence: Math.max(model.sequences.findIndex(({ label }) => label === fields.get("show")), 0),
    notation: model.initial_notation,
    selectedId: fields.get("open"),
    ...savedPosition,
    ...(notation >= 0 && { notation }),
  });
}

function goToStep(step) {
  clearInterval(state.timer);
  updateState({ step, timer: null, isWhatIf: false, selectedId: model.is_timeline ? state.selectedId : null });
}

function togglePlayback() {
  if (state.timer) return goToStep(state.step);
  const lastStep = getLastStep();
  const advance = () => (state.step + 1 < lastStep ? updateState({ step: state.step + 1 }) : goToStep(lastStep));
  updateState({ timer: setInterval(advance, PLAY_INTERVAL_MS), step: state.step === lastStep ? 0 : state.step });
}

function toggleDetail(id) {
  if (state.isWhatIf) selectVariable(id);
  else updateState({ selectedId: id === state.selectedId ? null : id });
}

function closeDetail() {
  updateState({ selectedId: null, isWhatIf: false });
}

// Controls.

function appendButton(group, textContent, onclick) {
  return group.appendChild(Object.assign(document.createElement("button"), { textContent, onclick }));
}

function createSelector(id, title, labels, select) {
  const group = Object.assign(getElement(id), { hidden: labels.length < 2, ariaLabel: title });
  group.appendChild(document.createElement("span")).textContent = title;
  labels.forEach((label, index) => appendButton(group, label, () => select(index)));
}

function createChapterButtons() {
  getElement("chapters").replaceChildren();
  getElement("slider").max = getLastStep();
  const chapters = model.sequences[0].steps.map((index) => model.panels[index].chapter);
  for (const name of new Set(chapters.filter(Boolean))) {
    const button = appendButton(getElement("chapters"), name, () => goToStep(chapters.indexOf(name)));
    button.style.flexGrow = chapters.filter((chapter) => chapter === name).length;
  }
}

function markHovered(id) {
  svg.querySelector(".hovered")?.classList.remove("hovered");
  if (id) getElement(id).classList.add("hovered");
}

function handleKey(event) {
  if (event.altKey || event.ctrlKey || event.metaKey || event.shiftKey) return;
  if (event.key !== "Escape" && event.target.closest("#panel :is(input, select)")) return;
  const stepsByKey = { ArrowRight: state.step + 1, ArrowLeft: state.step - 1, Home: 0, End: Infinity };
  if (event.key in stepsByKey) goToStep(stepsByKey[event.key]);
  else if (event.key === "Escape") closeDetail();
  else if (["Enter", " "].includes(event.key) && svg.contains(event.target)) toggleDetail(event.target.id);
  else return;
  event.preventDefault();
}

function createPictureControls() {
  Object.assign(getElement("picture"), {
    onclick: (event) => toggleDetail(findElementId(svg, event, state.selectedId)),
    onpointermove: (event) => markHovered(findElementId(svg, event, state.selectedId)),
    onpointerleave: () => markHovered(null),
  });
}

function createControls() {
  createSelector("sequences", model.sequence_title, model.sequences.map(({ label }) => label), selectSequence);
  createSelector("notations", "Notation", Object.values(model.notation_labels), (k) => updateState({ notation: k }));
  document.body.classList.toggle("timeline", model.is_timeline);
  getElement("slider").oninput = (event) => goToStep(Number(event.target.value));
  Object.assign(getElement("play"), { hidden: !model.is_timeline, onclick: togglePlayback });
  getElement("back").onclick = () => goToStep(state.step - 1);
  getElement("next").onclick = () => goToStep(state.step + 1);
  getElement("close").onclick = closeDetail;
  getElement("zoom").onclick = () => updateState({ fitsPicture: !state.fitsPicture });
  if (model.what_if) createWhatIfControls();
  if (model.problem) createPracticeControls();
  else createPictureControls();
  addEventListener("keydown", handleKey);
  addEventListener("resize", renderLayout);
  addEventListener("hashchange", readUrlFragment);
}

createControls();
readUrlFragment();
if (model.problem && !isFramed) updatePractice({}); // in a notebook, that would take the focus from the cell
