// Practice: checks answers against the Question of a step, gives its hints, and keeps the progress.
// The pages are the problems in order, and then the same problems again with other numbers.

const STORAGE_KEY = `glassgrad-practice-${getElement("model").dataset.digest}`;
const HINT_LABELS = ["Hint", "Put the numbers in", "Show the answer"];
const CLOSE_FRACTION = 0.03; // of the answer
const storage = await Promise.try(() => localStorage ?? {}).catch(() => ({})); // a sandboxed frame has no storage
// `attempts` is {page: {step: attempt}}.
const { attempts = {}, position: savedPosition } = JSON.parse(storage[STORAGE_KEY] ?? "{}");

const getAttempt = (step = state.step) => ((attempts[state.page] ??= {})[step] ??= { hintCount: 0, causes: [] });
const listSteps = () => [...model.sequences[0].steps.keys()];
const findUnansweredStep = () => listSteps().find((step) => step > 0 && !getAttempt(step).isDone);
const listProblems = () => [...new Set(pages.map((page) => page.model.problem))];

function saveProgress({ page, step, notation }) {
  storage[STORAGE_KEY] = JSON.stringify({ attempts, position: { page, step, notation } });
}

// One digit must be exact. Of two, the last must be rounded correctly, and of more it may be off by one.
function matchesNumber({ value, digitCount, unit }, expected, tolerance) {
  return Math.abs(value - expected) <= tolerance + (digitCount < 2 ? 0 : digitCount === 2 ? unit / 2 : unit);
}

// Returns null for a right answer. Without `isWrong`, the text is only to be typed again.
function findFeedback(text, { answer, tolerance, mistakes }) {
  const typed = parseNumber(text);
  if (!typed) return { message: "Type a number, such as −0.25, 1/4 or 2.5e-3." };
  if (matchesNumber(typed, answer, tolerance)) return null;
  const error = Math.abs(typed.value - answer);
  const matches = mistakes.filter(([, x]) => matchesNumber(typed, x, Math.abs(x * (tolerance / answer || 1e-3))));
  const causes = [...new Set(matches.map(([summary]) => summary))];
  let message = "Not yet. Check your working, or take a hint.";
  if (causes.length) message = `Not yet. That is what you get if ${causes.join(", or if ")}.`;
  else if (error <= typed.unit / 2 && typed.unit < 1) return { message: "Give three significant digits." };
  else if (matchesNumber(typed, -answer, tolerance)) message = "Not yet. The size is right, so check the signs.";
  else if (error < CLOSE_FRACTION * Math.abs(answer)) message = "Close. Check your working, and keep more digits.";
  return { message, causes, isWrong: true };
}

function submitAnswer() {
  const [{ question }, attempt, text] = [getPanel(state.step), getAttempt(), getElement("answer").value];
  if (question && !attempt.isDone) {
    if (text.trim() === "?") return showNextHint();
    const feedback = findFeedback(text, question);
    Object.assign(attempt, { text, feedback, isDone: !feedback, neededHelp: attempt.neededHelp || feedback?.isWrong });
    attempt.causes.push(...(feedback?.causes ?? []));
  }
  updatePractice({ step: state.step + 1 }); // which stops at an unanswered question
}

function showNextHint() {
  const attempt = Object.assign(getAttempt(), { neededHelp: true, feedback: null });
  attempt.isDone = ++attempt.hintCount === HINT_LABELS.length;
  updatePractice({});
}

// Moves the focus to the first control in use, so that typing and Enter are enough.
function updatePractice(changes) {
  updateState(changes);
  getElement("panel").scrollIntoView({ block: "nearest" });
  ["answer", "submit", "next-problem", "repeat"].map(getElement).find((control) => control.checkVisibility()).focus();
  getElement("answer").select();
}

// Shows `text`, or a question mark, where the picture has the number that is asked for.
function showAskedNumber(text) {
  const element = svg.getElementById(getPanel(state.step).asked_id || "none");
  svg.querySelector(".asked")?.classList.remove("asked");
  if (element) Object.assign(element, { textContent: text || "?" }).classList.add("asked");
}

function renderPractice() {
  const [{ question }, attempt, isEnd] = [getPanel(state.step), getAttempt(), state.step === getLastStep()];
  const [previous, isOpen] = [getPanel(state.step - 1)?.question, Boolean(question) && !attempt.isDone];
  const wasRight = previous && getAttempt(state.step - 1).hintCount < HINT_LABELS.length && !attempt.isDone;
  const { message = "", isWrong = false } = attempt.feedback ?? {};
  getElement("panel").dataset.stage = isEnd ? "end" : isOpen ? "open" : "closed";
  setHtml("previous-result", wasRight ? `✓ Right: ${previous.name} = ${formatNumber(previous.answer, 4)}` : "");
  setHtml("operands", question?.operands ?? "");
  setHtml("answer-name", `${question?.name} =`);
  setHtml("hint-text", question?.hints[(attempt.isDone ? HINT_LABELS.length : attempt.hintCount) - 1] ?? "");
  setHtml("hint", HINT_LABELS[attempt.hintCount] ?? "");
  setHtml("submit", isOpen ? "Check" : question ? "Continue" : "Start");
  setHtml("count", question ? `${state.step} of ${getLastStep() - 1}` : "");
  Object.assign(getElement("feedback"), { textContent: message, className: isWrong ? "wrong" : "" });
  Object.assign(getElement("answer"), { value: attempt.text ?? "", ariaInvalid: isWrong });
  showAskedNumber(question && !isOpen ? formatNumber(question.answer, 4) : "");
  markPressed("problems", (_, k) => listProblems()[k] === model.problem);
  if (isEnd) renderSummary();
}

function renderSummary() {
  const steps = listSteps().slice(1, -1);
  const countUnaided = (group) => group.filter((step) => !getAttempt(step).neededHelp).length;
  const rows = [...Map.groupBy(steps, (step) => getPanel(step).title)].map(([title, group]) => {
    const help = countUnaided(group) < group.length ? "needed help" : "";
    return `<tr><td>${title}<td>${countUnaided(group)}&nbsp;of&nbsp;${group.length}<td class="wrong">${help}`;
  });
  const causes = [...new Set(steps.flatMap((step) => getAttempt(step).causes))].map((cause) => `<li>${cause}`);
  const mistakes = causes.length ? `<p>Mistakes to watch for:</p><ul>${causes.join("")}</ul>` : "";
  const isLast = model.problem === listProblems().at(-1);
  const total = `You got ${countUnaided(steps)} of ${steps.length} at the first try, with no hint.`;
  if (isLast) setHtml("title", "Finished: that was the last problem");
  setHtml("summary", `<p>${total}</p><table>${rows.join("")}</table>${mistakes}`);
  setHtml("repeat", pages.length > listProblems().length ? "Again, with other numbers" : "Start over");
  getElement("next-problem").hidden = isLast;
}

function createPracticeControls() {
  const [input, problemCount] = [getElement("answer"), listProblems().length];
  const openProblem = (page) => updatePractice({ page, step: attempts[page]?.[1]?.isDone ? Infinity : 0 });
  document.body.classList.add("practice");
  createSelector("problems", "Problem", listProblems().map((_, k) => k + 1), openProblem);
  input.oninput = () => showAskedNumber(input.value.slice(0, 7));
  input.onkeydown = (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault(); // or the key would also press the button that takes the focus
    submitAnswer();
  };
  getElement("negate").onclick = () => {
    input.value = /^[-−]/.test(input.value) ? input.value.slice(1) : `−${input.value}`;
    input.focus();
  };
  getElement("submit").onclick = submitAnswer;
  getElement("hint").onclick = showNextHint;
  getElement("picture").onclick = () => input.focus();
  getElement("next-problem").onclick = () => openProblem((state.page + 1) % problemCount);
  getElement("repeat").onclick = () => {
    const page = (state.page + problemCount) % pages.length;
    delete attempts[page];
    openProblem(page);
  };
}
