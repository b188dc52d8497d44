// Reads numbers as they are written on a homework sheet, and writes them as formatting.py does.

// Returns the value, its count of significant digits and the unit of its last digit, or null for other text.
function parseNumber(text) {
  const normalized = text.trim().replace(/[−–—]/g, "-").replace(/^[=≈~]|(…|\.{3})$/g, "").replaceAll(",", ".")
    .replace(/(?<=\d)\s+(?=\d{3})|(?<!\d)\s+|\s+(?!\d)/g, "").replace(/[×x*·]10\^\(?([+-]?\d+)\)?$/, "e$1");
  const pattern = /^[+-]?(?=\.?\d)(\d*)\.?(\d*)(?:e([+-]?\d+))?$/i;
  const parts = normalized.split("/");
  const value = Number(parts[0]) / Number(parts[1] ?? 1);
  if (parts.length > 2 || !parts.every((part) => pattern.test(part)) || !Number.isFinite(value)) return null;
  if (parts.length === 2) return { value, digitCount: Infinity, unit: 0 };
  const [, whole, decimals, exponent = 0] = normalized.match(pattern);
  return { value, digitCount: (whole + decimals).replace(/^0+/, "").length, unit: 10 ** (exponent - decimals.length) };
}

function formatNumber(x, digits) {
  if (!Number.isFinite(x)) return Number.isNaN(x) ? "undefined" : x > 0 ? "∞" : "−∞";
  const exponent = Number(x.toExponential(digits - 1).split("e")[1]);
  const isFixed = exponent >= -4 && exponent < 6;
  let text = isFixed ? x.toFixed(Math.max(digits - 1 - exponent, 0)) : x.toExponential(digits - 1).replace("+", "");
  const isExact = Math.abs(Number(text) - x) <= 1e-14 * Math.abs(x);
  if (isExact && text.includes(".")) text = text.replace(/\.?0*(?=e|$)/, "");
  return text.replaceAll("-", "−");
}
