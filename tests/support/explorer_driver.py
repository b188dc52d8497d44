"""Drives an explorer page as a user does: by key presses, and by clicks at screen positions.

A tab is Chromium's, through Playwright, or Firefox's, through WebDriver BiDi. Playwright needs a newer
Firefox than Debian's, and Debian has no geckodriver, so `FirefoxTab` sends the commands itself.
"""

import json
import math
import subprocess
import time
from contextlib import contextmanager

import pytest

TIMEOUT_SECONDS = 60
FIREFOX_PREFERENCES = {
    "ui.prefersReducedMotion": 1,
    # No DNS, proxy or experiments, so that Firefox's background services contact no host.
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "app.normandy.enabled": False,
    "app.shield.optoutstudies.enabled": False,
    "nimbus.rollouts.enabled": False,
}


class ChromiumTab:
    """A Playwright page. `errors` collects its console output and its requests for other files."""

    def __init__(self, page):
        self.page, self.errors = page, []
        page.set_default_timeout(TIMEOUT_SECONDS * 1000)
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda message: self.errors.append(str(message)))
        page.on("request", lambda request: request.is_navigation_request() or self.errors.append(request.url))
        self.evaluate, self.navigate, self.reload = page.evaluate, page.goto, page.reload
        self.click, self.press, self.close = page.mouse.click, page.keyboard.press, page.close
        self.type_text = page.keyboard.type


class FirefoxTab:
    """A WebDriver BiDi browsing context, with the methods of `ChromiumTab`."""

    def __init__(self, socket, width, height):
        self._socket, self.errors = socket, []
        self._context = self._send_command("browsingContext.create", type="tab")["context"]
        self._send_to_tab("browsingContext.setViewport", viewport={"width": width, "height": height})

    def _send_command(self, method, **params):
        return send_bidi_command(self._socket, method, params, self.errors)

    def _send_to_tab(self, method, **params):
        return self._send_command(method, context=self._context, **params)

    def evaluate(self, function, argument=None):
        expression = f"JSON.stringify(({function})({json.dumps(argument)}) ?? null)"
        target = {"context": self._context}
        reply = self._send_command(
            "script.evaluate", expression=expression, target=target, awaitPromise=False
        )
        assert reply["type"] == "success", reply["exceptionDetails"]["text"]
        return json.loads(reply["result"]["value"])

    def navigate(self, url):
        self._send_to_tab("browsingContext.navigate", url=url, wait="complete")

    def reload(self):
        self._send_to_tab("browsingContext.reload", wait="complete")

    def click(self, x, y):
        actions = [{"type": "pointerMove", "x": x, "y": y}]
        actions += [{"type": event, "button": 0} for event in ("pointerDown", "pointerUp")]
        self._send_to_tab(
            "input.performActions", actions=[{"type": "pointer", "id": "mouse", "actions": actions}]
        )

    def press(self, key):
        codes = {"Tab": 4, "Enter": 6, "Escape": 0xC, "End": 0x10, "Home": 0x11}  # WebDriver's, from U+E000
        value = chr(0xE000 + (codes | {"ArrowLeft": 0x12, "ArrowRight": 0x14})[key])
        self.type_text(value)

    def type_text(self, text):
        actions = [{"type": event, "value": key} for key in text for event in ("keyDown", "keyUp")]
        self._send_to_tab(
            "input.performActions", actions=[{"type": "key", "id": "keyboard", "actions": actions}]
        )

    def close(self):
        self._send_to_tab("browsingContext.close")


def send_bidi_command(socket, method, params, log_messages):
    """The command's result. Log events that arrive before it are appended to `log_messages`."""
    socket.send(json.dumps({"id": 0, "method": method, "params": params}))
    while (message := json.loads(socket.recv(TIMEOUT_SECONDS)))["type"] == "event":
        log_messages.append(message["params"]["text"])
    assert message["type"] == "success", message
    return message["result"]


@contextmanager
def launch_chromium(executable, profile_directory):
    """Yields a function that opens a tab of a given size. Scrollbars take up space, as on a desktop."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=executable, ignore_default_args=["--hide-scrollbars"]
        )
        yield lambda width, height: ChromiumTab(
            browser.new_page(viewport={"width": width, "height": height}, reduced_motion="reduce")
        )


@contextmanager
def launch_firefox(executable, profile_directory):
    """Yields a function that opens a tab of a given size."""
    from websockets.sync.client import connect

    lines = (
        f"user_pref({json.dumps(key)}, {json.dumps(value)});" for key, value in FIREFOX_PREFERENCES.items()
    )
    (profile_directory / "user.js").write_text("\n".join(lines))
    command = [executable, "--headless", "--no-remote", "--profile", profile_directory]
    with subprocess.Popen(
        [*command, "--remote-debugging-port=0"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        try:
            address_path = profile_directory / "WebDriverBiDiServer.json"
            wait_until(lambda: address_path.exists() and address_path.read_text())
            url = "ws://{ws_host}:{ws_port}/session".format(**json.loads(address_path.read_text()))
            with connect(url, proxy=None, max_size=None, open_timeout=TIMEOUT_SECONDS) as socket:
                send_bidi_command(socket, "session.new", {"capabilities": {}}, [])
                send_bidi_command(socket, "session.subscribe", {"events": ["log.entryAdded"]}, [])
                yield lambda width, height: FirefoxTab(socket, width, height)
        finally:
            process.terminate()


LAUNCHERS = {"chromium": launch_chromium, "firefox-esr": launch_firefox}
in_both_browsers = pytest.mark.parametrize("browser_name", LAUNCHERS)


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def parse_number(text):
    """The number that a page displays as −0.25, =3×10−5 or undefined."""
    text = text.lstrip("=").replace("−", "-").replace("×10", "e")
    return {"undefined": math.nan, "∞": math.inf}.get(text) or float(text)


# For each edge of a network, the uncovered screen pixel on its line that is furthest from every other edge.
_FIND_EDGE_POINTS = """(ids) => {
    const lines = [...document.querySelectorAll(".edge .line")], view = picture.getBoundingClientRect();
    const samples = new Map(lines.map((line) => {
        const [x0, y0, x1, y1, x2, y2, x3, y3] = line.getAttribute("d").match(/-?[\\d.]+/g).map(Number);
        const matrix = line.getScreenCTM(), count = Math.ceil(Math.hypot(x3 - x0, y3 - y0) / 1.5);
        const bezier = (t, a, b, c, d) =>
            (1 - t) ** 3 * a + 3 * t * (1 - t) * ((1 - t) * b + t * c) + t ** 3 * d;
        const [scale, left, top] = [matrix.a, matrix.e, matrix.f];
        return [line.parentNode.id, Array.from({length: count}, (_, k) => ({
            x: left + scale * bezier(k / count, x0, x1, x2, x3),
            y: top + scale * bezier(k / count, y0, y1, y2, y3),
        }))];
    }));
    const columns = Map.groupBy(
        [...samples].flatMap(([id, points]) => points.map(({x, y}) => ({id, x, y}))), ({x}) => Math.round(x));
    const computeClearance = (id, x, y) => {
        let [own, other] = [36, 36];
        for (let column = x - 4; column <= x + 4; column++) {
            for (const point of columns.get(column) ?? []) {
                const squared = (point.x - x) ** 2 + (point.y - y) ** 2;
                if (point.id === id) own = Math.min(own, squared);
                else other = Math.min(other, squared);
            }
        }
        return Math.sqrt(other) - Math.sqrt(own);
    };
    return ids.map((id) => samples.get(id).map(({x, y}) => [Math.round(x), Math.round(y)])
        .filter(([x, y], k) => k % 2 && x > view.left && x < view.right && y > view.top && y < view.bottom)
        .map(([x, y]) => ({x, y, clearance: computeClearance(id, x, y)}))
        .sort((a, b) => b.clearance - a.clearance)
        .find(({x, y}) => !document.elementFromPoint(x, y).closest(".node, #edge-labels")));
}"""
# Each element's rectangle, and whether a scrolling ancestor or the viewport cuts any of it off.
_GET_RECTANGLES = """(selector) => [...document.querySelectorAll(selector)].map((element) => {
    const {left, top, right, bottom, width, height} = element.getBoundingClientRect();
    const {clientWidth, clientHeight} = document.documentElement;
    const clips = [{left: 0, top: 0, right: clientWidth, bottom: clientHeight}];
    const pane = element.parentElement.closest("#picture, #text-pane");
    if (pane) clips.push(pane.getBoundingClientRect());
    const is_visible = clips.every((clip) =>
        left >= clip.left - 1 && right <= clip.right + 1 && top >= clip.top - 1 && bottom <= clip.bottom + 1);
    const [x, y] = [left + width / 2, top + height / 2];
    return {id: element.id, text: element.textContent, x, y, width, height, is_visible};
})"""


class PageDriver:
    """One explorer page. `tab` needs only `evaluate` for the methods that read it."""

    def __init__(self, tab):
        self.tab = tab
        self.wait_until_loaded()

    def wait_until_loaded(self):
        wait_until(lambda: self.tab.evaluate("() => Boolean(document.getElementById('title')?.textContent)"))

    def map_elements(self, selector, function):
        """The result of a JavaScript function for each element that matches `selector`."""
        return self.tab.evaluate(
            f"(selector) => [...document.querySelectorAll(selector)].map({function})", selector
        )

    def get_texts(self, selector):
        return self.map_elements(selector, "(element) => element.textContent")

    def get_text(self, selector="#panel"):
        return self.get_texts(selector)[0]

    def get_ids(self, selector):
        return set(self.map_elements(selector, "(element) => element.id"))

    def get_style(self, selector, name):
        return self.map_elements(selector, f"(element) => getComputedStyle(element).{name}")[0]

    def get_rectangles(self, selector):
        return self.tab.evaluate(_GET_RECTANGLES, selector)

    def is_visible(self, selector):
        """Whether all matching elements are entirely on the screen."""
        return all(rectangle["is_visible"] for rectangle in self.get_rectangles(selector))

    def get_results(self):
        """{left side: result} for the scalar equations in the panel. δ⁽²⁾₁ reads δ1(2)."""
        sides = "(line) => [line.firstChild.textContent, line.lastChild.lastChild.textContent]"
        results = {}
        for left, right in self.map_elements("#body .equation:not(:has(mtable))", sides):
            try:
                results[left] = parse_number(right)
            except ValueError:
                continue
        return results

    def get_cells(self, selector):
        """The cell texts of the first matching table in the panel, by row."""
        rows = (
            "(t) => [...t.querySelectorAll('tr, mtr')].map((r) => [...r.children].map((c) => c.textContent))"
        )
        return self.map_elements(f"#body {selector}", rows)[0]

    def get_numbers(self):
        """{element id: number} for the numbers in the picture."""
        pairs = self.map_elements("#picture .number, #edge-labels > g", "(e) => [e.id, e.textContent]")
        return {element_id: parse_number(text) for element_id, text in pairs if text not in ("?", "·", "")}

    def press_keys(self, *keys):
        for key in keys:
            self.tab.press(key)

    def submit_text(self, text):
        """Type into the focused field, and press Enter."""
        self.tab.type_text(text)
        self.tab.press("Enter")

    def fill_field(self, selector, text):
        """Replace the content of a text field by typing."""
        self.map_elements(selector, "(field) => (field.focus(), field.select())")
        self.tab.type_text(text)

    def click_point(self, point):
        self.tab.click(round(point["x"]), round(point["y"]))

    def click_element(self, selector, text=None):
        """Click the centre of the first matching element, or of the one that displays `text`."""
        self.click_point(next(r for r in self.get_rectangles(selector) if text in (None, r["text"])))

    def find_edge_points(self, edge_ids):
        return self.tab.evaluate(_FIND_EDGE_POINTS, list(edge_ids))

    def click_edge(self, edge_id):
        self.click_point(*self.find_edge_points([edge_id]))

    def iterate_steps(self):
        """Advance from the current step to the last with the arrow key, yielding each title."""
        step, step_count = map(int, self.get_text("#count").split("/"))
        for _ in range(step_count - step):
            yield self.get_text("#title")
            self.press_keys("ArrowRight")
        yield self.get_text("#title")

    def go_to_title(self, title):
        self.press_keys("Home")
        assert title in self.iterate_steps(), f"no step has the title {title!r}"

    def go_to_step(self, step):
        """Steps count from 1, as on the page."""
        self.press_keys("Home", *["ArrowRight"] * (step - 1))
