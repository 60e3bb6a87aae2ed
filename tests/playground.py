"""The playground in a real browser, used as a person would."""

from contextlib import contextmanager

_SETTLED = "#outcome:not(.outdated) :is(.verdict, .problem)"
_MARKS = """side => [...side.querySelectorAll(".tag, mark")].map(mark =>
    mark.matches("mark") ? `${mark.className == "forgiven" ? "~" : "!"}${mark.textContent}`
                         : mark.parentNode.textContent)"""


class Playground:
    def __init__(self, page, url):
        self.page = page
        self.url = url
        self.errors = []
        self.requests = []
        page.set_default_timeout(120_000)
        page.on("console", lambda line: line.type == "error" and self.errors.append(line.text))
        page.on("pageerror", lambda error: self.errors.append(f"uncaught: {error}"))
        page.on("request", lambda request: self.requests.append(request.url))

    def open(self):
        self.page.goto(self.url)
        return self.status()

    def forget(self):
        """As in a new tab."""
        if self.page.url == self.url:
            self.page.evaluate("sessionStorage.clear()")

    def status(self):
        """The verdict's word once all has loaded, or None if there is no verdict."""
        self.page.locator(_SETTLED).first.wait_for()
        self.page.locator("#outcome:not(:has(.waiting))").wait_for()
        return next(iter(self.page.locator(".verdict h2").all_inner_texts()), None)

    def ask(self, gold, candidate, mode=None, variants=None):
        if mode and mode != self.page.input_value("#mode"):
            self.page.select_option("#mode", mode)
        if variants is not None:
            self.page.fill("#variants", str(variants))
        self.page.fill("#gold", gold)
        self.page.fill("#candidate", candidate)
        self.page.keyboard.press("Control+Enter")

    def judge(self, *question, **options):
        self.ask(*question, **options)
        return self.status()

    def example(self, title):
        self.page.get_by_role("button", name=title).click()
        return self.status()

    def text(self, selector):
        return self.page.locator(selector).text_content()

    def marks(self, section="#results"):
        """Gold's and the candidate's. A cell is `!value`, or `~value` if it is forgiven."""
        return self.page.eval_on_selector_all(f"{section} .pair .side", f"all => all.map({_MARKS})")

    def fields(self, *names):
        return [self.page.input_value(f"#{name}") for name in names]

    def is_in_sight(self, selector):
        """Whether each such element lies wholly inside the window and every box that scrolls."""
        script = """node => new Promise(done => new IntersectionObserver(
            ([seen]) => done(seen.intersectionRatio > 0.98)).observe(node))"""
        frames = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"
        self.page.evaluate(frames)
        return [one.evaluate(script) for one in self.page.locator(selector).all()]


@contextmanager
def playground(browser, url, refusals=False, **context):
    """Fails on an outside request or a console error. The browser logs each HTTP refusal as one."""
    # Drawing is most of the cost, so the window is low.
    context.setdefault("viewport", {"width": 1000, "height": 200})
    with browser.new_context(**context) as session:
        opened = Playground(session.new_page(), url.rstrip("/") + "/")
        yield opened
        expected = ("Failed to load resource",) if refusals else ()
        assert [error for error in opened.errors if not error.startswith(expected)] == []
        assert opened.requests
        assert [one for one in opened.requests if not one.startswith(opened.url)] == []
