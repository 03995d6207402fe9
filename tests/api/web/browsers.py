"""Pages in a real browser."""

from contextlib import contextmanager
from urllib.parse import parse_qs, urlsplit

PATIENCE = 120_000
SCREENS = {
    "desktop": {"viewport": {"width": 1280, "height": 800}},
    "phone": {"viewport": {"width": 360, "height": 700}, "has_touch": True, "is_mobile": True},
}


@contextmanager
def watched(chromium, home, **options):
    """A page that may log no error, and may ask nothing of any address outside `home`."""
    with chromium.new_context(**options) as context:
        page = context.new_page()
        page.faults = faults = []
        page.set_default_timeout(PATIENCE)
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        own = (home, "data:", "blob:")
        page.on("request", lambda asked: asked.url.startswith(own) or faults.append(asked.url))
        yield page
        assert faults == []


def choices(page):
    """What the address holds."""
    return parse_qs(urlsplit(page.evaluate("location.href")).query)


def touch(page, *moments):
    """Each moment is where the fingers are, as (x, y) pairs. After the last they lift."""
    session = page.context.new_cdp_session(page)
    kinds = ["touchStart", *["touchMove"] * (len(moments) - 1), "touchEnd"]
    for kind, fingers in zip(kinds, [*moments, []], strict=True):
        points = [{"x": x, "y": y, "id": at} for at, (x, y) in enumerate(fingers)]
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    session.detach()
