"""What a person, or their network, does to a page."""

import pytest

everywhere = pytest.mark.everywhere
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True}
OPEN = '.card[data-state="open"]'


def follow(link):
    """Scroll to a link and click it. The page refuses a tap in the very frame in which its controls have moved."""
    link.scroll_into_view_if_needed()
    link.page.evaluate("new Promise(go => requestAnimationFrame(() => requestAnimationFrame(() => setTimeout(go))))")
    link.click()


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def spot(control):
    """A point near the right end of a control that is ready for a tap."""
    control.click(trial=True)
    box = control.bounding_box()
    return box["x"] + box["width"] - 12, box["y"] + box["height"] / 2


def tap_again_when_gone(page, control):
    """Tap a control, and tap the same spot once it has gone. Returns the text of what the second tap reached, if any.

    The page taps for itself in the first frame that lacks the control, since a slow machine could be late from outside.
    """
    x, y = spot(control)
    return control.evaluate(
        """async (control, [x, y]) => {
            control.click();
            while (control.checkVisibility()) await new Promise(requestAnimationFrame);
            const beneath = document.elementFromPoint(x, y).closest("button");
            const tap = new MouseEvent("click", { bubbles: true, cancelable: true, detail: 1 });
            return beneath?.dispatchEvent(tap) ? beneath.textContent : null;
        }""",
        [x, y],
    )


def lose_reply(page, pattern):
    """The next such request reaches the server, and its reply does not reach the page."""

    def lose(route):
        route.fetch(headers=route.request.headers | {"sec-fetch-site": "same-origin"})
        route.abort()

    page.route(pattern, lose, times=1)


def write(pipeline, statement):
    with pipeline.database.write() as sql:
        sql.execute(statement)
