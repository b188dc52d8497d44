// Adapts the page to its host: the color scheme and, in a notebook, the height of its iframe.

const getElement = (id) => document.getElementById(id);
const isFramed = window.self !== window.top;

function attachToHost() {
  const frame = window.frameElement; // null in a top-level tab and in a cross-origin iframe
  const root = document.documentElement;
  const darkQuery = matchMedia("(prefers-color-scheme: dark)");

  // A notebook's theme can differ from the system's, so it is inferred from the text color around the iframe.
  const isDark = () => {
    const rgb = frame && parent.getComputedStyle(frame).color.match(/[\d.]+/g);
    return rgb ? Number(rgb[0]) + Number(rgb[1]) + Number(rgb[2]) > 384 : darkQuery.matches;
  };
  const updateTheme = () => root.classList.toggle("dark", isDark());
  updateTheme();
  darkQuery.addEventListener("change", updateTheme);
  if (!frame) return;

  root.classList.add("framed");
  setInterval(updateTheme, 500); // a notebook sends no event when its theme changes
  const resizeFrame = () => {
    const height = Math.ceil(document.body.getBoundingClientRect().height);
    if (height) frame.style.height = `${height}px`; // the height is 0 while a notebook hides the cell
  };
  new ResizeObserver(() => requestAnimationFrame(resizeFrame)).observe(document.body);
}
