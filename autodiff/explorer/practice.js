// Practice: checks answers against the Question of a step, gives its hints, and keeps the progress.

const STORAGE_KEY = `glassgrad-practice-${getElement("model").dataset.digest}`;
const HINT_LABELS = ["Hint", "Put the numbers in", "Show the answer"];
const CLOSE_FRACTION = 0.03; // of the answer
let attemptsByPage = {}; // {page: {step: attempt}}

function getAttempt(step = state.step, page = state.page) {
  return ((attemptsByPage[page] ??= {})[step] ??= { hintCount: 0, wrongCount: 0, causes: [], isDone: false });
}

function findUnansweredStep(page = state.page) {
  const { panels, sequences: [{ steps }] } = pages[page].model;
  return steps.findIndex((k, step) => (panels[k].question ? !getAttempt(step, page).isDone : step > 0));
}

// localStorage throws in a sandboxed frame. The page then works, but a reload starts it over.
function saveProgress() {
  const { page, step, notation } = state;
  try {
    localStorage.setItem(STORAGE_KEY, JSON.stringify({ attemptsByPage, position: { page, step, notation } }));
  } catch {}
}

function loadProgress() {
  try {
    const progress = JSON.parse(localStorage.getItem(STORAGE_KEY));
    attemptsByPage = progress.attemptsByPage;
    return progress.position;
  } catch {
    return {};
  }
}

// Marking.

// One digit must be exact. Of two, the last must be rounded correctly, and of more it may be off by one.
function matchesNumber({ value, digitCount, unit }, expected, tolerance) {
  const margin = digitCount < 2 ? 0 : digitCount === 2 ? unit / 2 : unit;
  return Math.abs(value - expected) <= margin + tolerance + 1e-12 * Math.abs(expected);
}

// Returns null for a right answer. `isWrong` is false if the text is only to be typed again.
function findFeedback(text, { answer, tolerance, mistakes }) {
  const typed = parseNumber(text);
  if (!typed) return { message: "Type a number, such as −0.25, 1/4 or 2.5e-3." };
  if (matchesNumber(typed, answer, tolerance)) return null;
  const error = Math.abs(typed.value - answer);
  if (error <= typed.unit / 2 && (typed.value || typed.unit < 0.1)) {
    return { message: "That is rounded too far to check. Give three significant digits." };
  }
  const scaleTolerance = (x) => (answer ? tolerance * Math.abs(x / answer) : 0);
  const causes = [...new Set(mistakes.filter(([, x]) => matchesNumber(typed, x, scaleTolerance(x))).map(([s]) => s))];
  let message = "Not yet. Check your working, or ask for a hint.";
  if (causes.length) message = `Not yet. That is what you get if ${causes.join(", or if ")}.`;
  else if (matchesNumber(typed, -answer, tolerance)) message = "Not yet. The size is right, so check the signs.";
  else if (error < CLOSE_FRACTION * Math.abs(answer)) message = "Close. Keep more digits until the last step.";
  return { message, causes, isWrong: true };
}

function submitAnswer() {
  const [{ question }, attempt, text] = [getPanel(state.step), getAttempt(), getElement("answer").value];
  if (question && !attempt.isDone) {
    if (text.trim() === "?") return showNextHint();
    const feedback = findFeedback(text, question);
    Object.assign(attempt, { text, feedback, isDone: !feedback });
    if (feedback?.isWrong) attempt.wrongCount += 1;
    attempt.causes.push(...(feedback?.causes ?? []));
  }
  goToStep(state.step + 1); // which stays at an unanswered question
  focusPractice();
}

function showNextHint() {
  const attempt = Object.assign(getAttempt(), { feedback: null });
  attempt.isDone = ++attempt.hintCount === HINT_LABELS.length;
  updateState({});
  focusPractice();
}

// Rendering.

const formatAnswer = (question) => formatNumber(question.answer, 4);
const isAnsweredByLearner = (attempt) => attempt.isDone && attempt.hintCount < HINT_LABELS.length;
const listLessons = () => [...new Set(pages.map((page) => page.model.lesson))];
const listVariants = (lesson) => [...pages.keys()].filter((page) => pages[page].model.lesson === lesson);
const isFinished = (page) => findUnansweredStep(page) === pages[page].model.sequences[0].steps.length - 1;

function showAskedNumber(text) {
  const element = getElement(getPanel(state.step).asked_id || "none");
  element?.classList.add("asked");
  if (element) element.textContent = text.trim().slice(0, 7) || "?";
}

function renderPractice() {
  const [{ question }, attempt, isEnd] = [getPanel(state.step), getAttempt(), state.step === getLastStep()];
  const previous = getPanel(state.step - 1)?.question;
  const isOpen = Boolean(question) && !attempt.isDone;
  const isVisible = {
    "previous-result": previous && isAnsweredByLearner(getAttempt(state.step - 1)) && !attempt.isDone,
    practice: !isEnd, results: isEnd, "answer-name": isOpen, answer: isOpen, negate: isOpen, hint: isOpen,
  };
  for (const id in isVisible) getElement(id).hidden = !isVisible[id];
  if (previous) setHtml("previous-result", `✓ Right: ${previous.name} = ${formatAnswer(previous)}`);
  setHtml("operands", isOpen ? question.operands : "");
  setHtml("answer-name", isOpen ? `${question.name} =` : "");
  setHtml("hint-text", question?.hints.at(attempt.isDone ? -1 : attempt.hintCount - 1) ?? "");
  getElement("hint-text").hidden = !attempt.isDone && !attempt.hintCount;
  getElement("hint").textContent = HINT_LABELS[attempt.hintCount];
  getElement("submit").textContent = isOpen ? "Check" : question ? "Continue" : "Start";
  getElement("count").textContent = question ? `${state.step} of ${getLastStep() - 1}` : "";
  const { message = "", isWrong = false } = attempt.feedback ?? {};
  Object.assign(getElement("feedback"), { textContent: message, className: isWrong ? "wrong" : "" });
  Object.assign(getElement("answer"), { value: attempt.text ?? "", ariaInvalid: isWrong });
  svg.querySelector(".asked")?.classList.remove("asked");
  showAskedNumber(question && !isOpen ? formatAnswer(question) : "");
  getElement("lessons").querySelectorAll("button").forEach((button, k) => {
    const lesson = listLessons()[k];
    const mark = listVariants(lesson).some(isFinished) ? " ✓" : "";
    Object.assign(button, { textContent: k + 1 + mark, title: lesson, ariaPressed: lesson === model.lesson });
  });
  if (isEnd) renderSummary();
}

function renderSummary() {
  const steps = Array.from({ length: getLastStep() - 1 }, (_, k) => k + 1);
  const isUnaided = (step) => !getAttempt(step).hintCount && !getAttempt(step).wrongCount;
  const rows = [...Map.groupBy(steps, (step) => getPanel(step).question.kind)].map(([kind, group]) => {
    const count = group.filter(isUnaided).length;
    const causes = [...new Set(group.flatMap((step) => getAttempt(step).causes))];
    const verdict = count === group.length ? `<td class="right">✓` : `<td class="wrong">needed help`;
    return `<tr><td>${kind}<td>${count}&nbsp;of&nbsp;${group.length}${verdict}${causes.length ? ": " : ""}${causes.join("; ")}`;
  });
  const total = `You got ${steps.filter(isUnaided).length} of ${steps.length} at the first try, with no hint.`;
  const isLast = model.lesson && model.lesson === listLessons().at(-1);
  setHtml("summary", `<p>${total}${isLast ? " That was the last problem." : ""}</p><table>${rows.join("")}</table>`);
  getElement("next-problem").hidden = isLast || pages.length === 1;
  getElement("next-variant").hidden = !model.lesson;
}

// Controls.

function focusPractice() {
  const ids = ["answer", "submit", "next-problem", "next-variant", "restart"];
  ids.map(getElement).find((element) => element.checkVisibility()).focus();
  getElement("answer").select();
  getElement("feedback").scrollIntoView({ block: "nearest" });
}

function openProblem(page, isRestart = false) {
  if (isRestart) delete attemptsByPage[page];
  const step = findUnansweredStep(page);
  updateState({ page, step: step === 1 ? 0 : step });
  focusPractice();
}

function openLesson(index) {
  const variants = listVariants(listLessons()[index]);
  openProblem(variants.findLast((page) => findUnansweredStep(page) > 1) ?? variants[0]);
}

function openNextVariant() {
  const variants = listVariants(model.lesson);
  const page = variants[(variants.indexOf(state.page) + 1) % variants.length];
  openProblem(page, isFinished(page));
}

function createPracticeControls() {
  const input = getElement("answer");
  document.body.classList.add("practice");
  createSelector("lessons", "Problem", listLessons(), openLesson);
  input.oninput = () => showAskedNumber(input.value);
  input.addEventListener("keydown", (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault(); // or the key would also press the button that takes the focus
    submitAnswer();
  });
  getElement("negate").onclick = () => {
    input.value = /^[-−]/.test(input.value) ? input.value.slice(1) : `−${input.value}`;
    input.focus();
  };
  getElement("submit").onclick = submitAnswer;
  getElement("hint").onclick = showNextHint;
  getElement("picture").onclick = focusPractice;
  getElement("restart").onclick = () => openProblem(state.page, true);
  getElement("next-variant").onclick = openNextVariant;
  getElement("next-problem").onclick = () =>
    model.lesson ? openLesson(listLessons().indexOf(model.lesson) + 1) : openNextVariant();
}
