// Sizes the picture pane and the text pane so that both are in the viewport, and scrolls to the highlights.

const PHONE_QUERY = matchMedia("(max-width: 600px)"); // as in page.css
const READABLE_SCALE = 0.85; // the smallest for a picture that scrolls
const MIN_FITTED_SCALE = 0.7; // a picture that would have to be smaller to fit its pane scrolls instead
const MAX_SCALES = { columns: 1.5, rows: 1.1 };
const TEXT_PANE = { minWidth: 440, maxWidth: 600, minHeight: 320 };
const PANE_GAP = 18;
const MIN_PICTURE_WIDTH = 330;
const MIN_PICTURE_HEIGHT = isFramed ? 320 : 240; // an iframe grows with its content
const FRAME_HEIGHT = 680;

function layOutPanes(svg, fitsPicture, isTimeline) {
  const [main, picture] = [document.querySelector("main"), getElement("picture")];
  const { width, height } = svg.viewBox.baseVal;
  const computeScale = (maxWidth, maxHeight) => Math.min(maxWidth / width, maxHeight / height);
  const setLength = (name, pixels) => main.style.setProperty(name, `${Math.floor(pixels)}px`);
  const mainWidth = main.clientWidth;
  const mainHeight = Math.max((isFramed ? FRAME_HEIGHT : innerHeight) - main.offsetTop - 12, 240);

  // Two columns are the default. One column is for a narrow viewport, or for a picture that is wide and low.
  const columnWidth = mainWidth - TEXT_PANE.minWidth - PANE_GAP;
  const rowHeight = Math.max(mainHeight - TEXT_PANE.minHeight, mainHeight / 2);
  const fitsRow = computeScale(mainWidth, rowHeight - 50) >= MIN_FITTED_SCALE || height <= rowHeight - 60;
  const prefersRows = computeScale(columnWidth, mainHeight) < MIN_FITTED_SCALE && fitsRow;
  const hasColumns = columnWidth >= MIN_PICTURE_WIDTH && (isTimeline || !prefersRows);
  main.classList.toggle("columns", hasColumns);
  const spareWidth = mainWidth - PANE_GAP - width * Math.min(mainHeight / height, 1.1);
  setLength("--text-width", Math.max(TEXT_PANE.minWidth, Math.min(spareWidth, TEXT_PANE.maxWidth)));

  const textHeight = getElement("caption").offsetHeight + getElement("picture-footer").offsetHeight;
  const pictureHeight = Math.max((hasColumns ? mainHeight : rowHeight) - textHeight, MIN_PICTURE_HEIGHT);
  const fittedScale = computeScale(picture.offsetWidth, pictureHeight - 1);
  const isTooLarge = fittedScale < (PHONE_QUERY.matches ? READABLE_SCALE : MIN_FITTED_SCALE);
  // A picture that scrolls fills the pane along its other axis. The 16 px are for the scrollbar.
  const fillingScale = Math.max((picture.offsetWidth - 16) / width, (pictureHeight - 16) / height);
  const scrollingScale = Math.max(READABLE_SCALE, Math.min(fillingScale, PHONE_QUERY.matches ? 0 : MAX_SCALES.rows));
  const maxScale = hasColumns ? MAX_SCALES.columns : MAX_SCALES.rows;
  const scale = isTooLarge && !fitsPicture ? scrollingScale : Math.min(fittedScale, maxScale);
  setLength("--svg-width", width * scale);
  setLength("--picture-height", pictureHeight);
  const usedHeight = hasColumns ? 0 : getElement("picture-pane").offsetHeight + PANE_GAP;
  const isUnbounded = PHONE_QUERY.matches || (isFramed && !hasColumns); // the whole page scrolls instead
  setLength("--text-height", isUnbounded ? 1e5 : Math.max(mainHeight - usedHeight, 200));
  return isTooLarge;
}

// Returns the scroll distance, along one axis, that shows the highlights, or the most that fits around the focus.
function computeScrollDistance(startSide, endSide) {
  const getInterval = (selector) => {
    const rects = [...document.querySelectorAll(selector)].map((element) => element.getBoundingClientRect());
    return [Math.min(...rects.map((rect) => rect[startSide])), Math.max(...rects.map((rect) => rect[endSide]))];
  };
  const [[viewStart, viewEnd], [focusStart, focusEnd]] = [getInterval("#picture"), getInterval(".focused")];
  let [start, end] = getInterval(".highlighted");
  const size = viewEnd - viewStart - 24;
  if (end - start > size) [start, end] = [Math.max(start, focusEnd - size), Math.min(end, focusStart + size)];
  return start < viewStart || end > viewEnd - 12 ? (start + end - viewStart - viewEnd) / 2 : 0;
}

function scrollToHighlights() {
  getElement("picture").scrollBy(computeScrollDistance("left", "right"), computeScrollDistance("top", "bottom"));
}
