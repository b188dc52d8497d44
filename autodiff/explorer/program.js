// Evaluates the instructions of program.py. These are values only: the derivatives are among the instructions.

const sumNumbers = (numbers) => numbers.reduce((total, x) => total + x, 0);
const MATH_NAMES = "abs exp log sqrt sin cos tan sinh cosh tanh log1p expm1 log2 log10 hypot max".split(" ");
const INVERSE_NAMES = "sin cos tan sinh cosh tanh tan2".split(" ");
const PRIMITIVES = {
  ...Object.fromEntries(MATH_NAMES.map((name) => [name, Math[name]])),
  ...Object.fromEntries(INVERSE_NAMES.map((name) => [`arc${name}`, Math[`a${name}`]])),
  "+": (a, b) => a + b, "-": (a, b) => a - b, "*": (a, b) => a * b, "/": (a, b) => a / b, "**": Math.pow,
  "<": (a, b) => a < b, "<=": (a, b) => a <= b, "==": (a, b) => a === b, "!=": (a, b) => a !== b,
  neg: (x) => -x, identity: (x) => x, maximum: Math.max, minimum: Math.min,
  relu: (x) => Math.max(x, 0),
  sigmoid: (x) => 1 / (1 + Math.exp(-x)),
  softplus: (x) => Math.max(x, 0) + Math.log1p(Math.exp(-Math.abs(x))),
  where: (condition, x, y) => (condition ? x : y),
  dot: (...factors) => sumNumbers(factors.map((x, k) => (k % 2 ? x * factors[k - 1] : 0))),
  "sum-1": (...terms) => sumNumbers([-1, ...terms.sort((a, b) => b - a)]), // the largest term cancels first
};

// Returns {name: value} for the outputs of `program`.
function evaluateProgram(program, inputs) {
  const values = Object.fromEntries(Object.keys(program.inputs).map((id, k) => [id, inputs[k]]));
  for (const [id, text] of Object.entries(program.constants)) values[id] = Number(text);
  for (const [id, primitive, ...operandIds] of program.instructions) {
    values[id] = Number(PRIMITIVES[primitive](...operandIds.map((operandId) => values[operandId])));
  }
  return Object.fromEntries(Object.entries(program.outputs).map(([name, id]) => [name, values[id]]));
}
