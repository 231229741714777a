"""The console in a real Chromium, mounted under a path of a real server."""

import os
import shutil
import socket
import threading
from contextlib import contextmanager
from decimal import Decimal

import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright
from starlette.responses import HTMLResponse

OFFLINE = ["background-networking", "component-update", "sync", "quic", "gpu"]

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    if (path := shutil.which("chromium")) is None:
        (pytest.fail if os.environ.get("TOOLRAIL_NO_SKIPS") == "1" else pytest.skip)(
            "chromium is not on PATH"
        )
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[f"--disable-{name}" for name in OFFLINE])


@contextmanager
def serving(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off"))
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def visit(browser, desk):
    """Opens a page as ann. A script error, a CSP violation or a request to another host fails the test."""
    faults = []
    with serving(desk.app) as origin:

        def visit(path="/", **options):
            context = browser.new_context(base_url=origin, **options)
            context.add_cookies([{"name": "who", "value": "ann", "url": origin}])
            page = context.new_page()
            page.on("pageerror", lambda error: faults.append(error))
            page.on("dialog", lambda dialog: faults.append(dialog))
            page.on("console", lambda line: "violates" in line.text and faults.append(line.text))
            page.on("request", lambda request: request.url.startswith(origin) or faults.append(request.url))
            page.goto(f"/desk{path}")
            return page

        yield visit
        for context in browser.contexts:
            context.close()
    assert faults == []


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def poll(page):
    """Coming back to a tab updates it at once."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def test_a_call_appears_by_itself_and_is_approved_by_keyboard(desk, visit):
    page = visit()
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    id = desk.call(amount=5)
    expect(page).to_have_title("(1) Inbox · toolrail")
    expect(page.get_by_text("Nothing is waiting")).to_be_hidden()
    for key in "Tab", "Enter", "Tab", "Tab", "Tab":  # the skip link, the call, its run
        page.keyboard.press(key)
    expect(button(page, "Approve")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator(".news")).to_contain_text("Approved by you")
    expect(page.locator(".news")).to_be_focused()
    assert desk.approval(id).approved_by == ("ann",)
    button(page, "Dismiss").click()
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()


def test_an_update_keeps_what_is_being_typed(desk, visit):
    id = desk.call(amount=5000)
    page = visit()
    button(page, "Deny…").click()
    page.keyboard.type("Too much")
    page.keyboard.press("Home")
    desk.executor.approve_sync(id, by="bob", roles="finance")
    desk.call(amount=6)
    poll(page)
    expect(page.locator(".votes .given")).to_have_text("bob")
    expect(page.locator(".card")).to_have_count(2)
    page.keyboard.type("No. ")
    button(page, "Deny the call").click()
    expect(page.get_by_text("Denied by you")).to_be_visible()
    assert desk.approval(id).reason == "No. Too much"


@pytest.mark.parametrize("hears_by", ["update", "click"])
def test_it_says_when_someone_else_has_decided_first(desk, visit, hears_by):
    id = desk.call(amount=5)
    page = visit()
    if hears_by == "click":
        page.route("**/desk/?*", lambda route: route.abort())
    button(page, "Edit…").click()
    page.get_by_label("Memo").fill("half done")
    desk.executor.deny_sync(id, by="bob")
    poll(page) if hears_by == "update" else button(page, "Save and approve").click()
    words = "Denied by bob" if hears_by == "update" else "bob denied this call first"
    expect(page.locator(".news")).to_contain_text(words)
    expect(button(page, "Save and approve")).to_be_disabled()
    expect(page.get_by_label("Memo")).to_have_value("half done")


@pytest.mark.parametrize("path", ["/", "/calls/{id}"])
def test_another_version_is_never_put_under_the_approve_button(desk, visit, path):
    id = desk.call(amount=5000)
    page = visit(path.format(id=id))
    button(page, "Edit…").click()
    page.get_by_label("Memo").fill("mine")
    page.keyboard.press("Escape")
    expect(button(page, "Edit…")).to_be_focused()
    desk.executor.approve_sync(id, {"amount": 9000000}, by="bob", roles="finance")
    poll(page)
    expect(page.locator(".news")).to_contain_text("Edited by bob")
    expect(button(page, "Approve")).to_be_hidden()
    expect(page.locator(".preview")).to_contain_text("Pay 5000")
    button(page, "Show the new version").click()
    expect(page.locator(".preview")).to_contain_text("Pay 9000000")
    button(page, "Edit…").click()
    expect(page.get_by_label("Amount")).to_have_value("9000000")
    expect(page.get_by_label("Memo")).to_have_value("mine")


def test_a_click_on_a_stale_page_approves_nothing(desk, visit):
    id = desk.call(amount=5000)
    page = visit()
    page.route("**/desk/?*", lambda route: route.abort())
    desk.executor.approve_sync(id, {"amount": 9000000}, by="bob", roles="finance")
    button(page, "Approve").click()
    expect(page.get_by_role("alert")).to_contain_text("changed since you saw it")
    assert desk.approval(id).approved_by == ("bob",)


@pytest.mark.parametrize("memo", ["\n a\n\tb \n", "\na  b\n", " a&amp;\r\u202e\x00", ' "<b> '])
def test_a_browser_changes_no_field_that_was_left_alone(desk, visit, memo):
    id = desk.call(amount="1.10", memo=memo, rate=1e-7)
    page = visit()
    button(page, "Edit…").click()
    page.get_by_label("Amount").fill("ten")
    button(page, "Save and approve").click()
    expect(page.get_by_role("alert")).to_contain_text("Amount: ")
    expect(page.get_by_label("Amount")).to_be_focused()
    page.get_by_label("Amount").fill("1.000000000000000000001")
    button(page, "Save and approve").click()
    expect(page.get_by_text("Approved by you")).to_be_visible()
    assert desk.approval(id).edits == {"amount": "1.000000000000000000001"}
    desk.resume(id)
    assert desk.ran == [(Decimal("1.000000000000000000001"), memo, "slow", 1e-7)]


def test_a_lost_connection_or_session_is_shown_and_loses_nothing(desk, visit):
    id = desk.call(amount=5)
    page = visit()
    button(page, "Deny…").click()
    page.keyboard.type("No")
    page.context.set_offline(True)
    poll(page)
    expect(page.locator("#connection")).to_contain_text("not up to date")
    button(page, "Deny the call").click()
    expect(page.get_by_role("alert")).to_contain_text("did not answer")
    page.context.set_offline(False)
    cookies = page.context.cookies()
    page.context.clear_cookies()
    poll(page)
    expect(page.locator("#connection")).to_contain_text("no longer signed in")
    page.context.add_cookies(cookies)
    button(page, "Deny the call").click()
    expect(page.get_by_text("Denied by you")).to_be_visible()
    assert desk.approval(id).reason == "No"


@pytest.mark.parametrize("has_script", [True, False])
def test_settling_and_denying_work_with_or_without_the_script(desk, visit, has_script):
    unknown, pending = desk.call("ship", order=1), desk.call(amount=5)
    page = visit("/check", java_script_enabled=has_script)
    page.get_by_label("Yes, it took effect").check()
    button(page, "Settle").click()
    expect(page.get_by_text("Settled by you: it took effect")).to_be_visible()
    page.goto(f"/desk/calls/{pending}")
    if has_script:
        button(page, "Deny…").click()
    button(page, "Deny the call").click()
    expect(page.locator("#timeline")).to_contain_text("Denied by ann")
    assert (desk.approval(unknown).status, desk.approval(pending).status) == ("done", "denied")


def test_a_tool_is_tried_switched_off_and_found_in_the_history(desk, visit):
    page = visit("/tools/note")
    page.get_by_label("Text").fill("<script>alert(1)</script>\u200b")
    button(page, "Make the call").click()
    expect(page.locator("#result mark")).to_have_text("\\u200b")
    button(page, "Switch off").click()
    page.get_by_label("Text").fill("again")
    button(page, "Make the call").click()
    expect(page.locator("#result")).to_contain_text("Denied")
    button(page, "Switch on").click()
    page.get_by_role("link", name="See its calls").click()
    expect(page.locator(".rows .pill")).to_have_text(["Switched on", "Denied", "Switched off", "Succeeded"])
    page.get_by_label("Status").select_option("Succeeded")
    button(page, "Apply").click()
    expect(page.locator(".rows .pill")).to_have_text(["Succeeded"])
    with page.expect_download() as download:
        page.get_by_role("link", name="Export CSV").click()
    assert len(download.value.path().read_text("utf-8").splitlines()) == 2


def test_another_site_can_neither_post_nor_frame(desk, visit):
    id = desk.call(amount=5)
    page = visit()
    other, console = page.context.new_page(), page.url
    form = f"<form method=post action={console}calls/{id}/approve><button name=version value=1>Go</button>"
    with serving(HTMLResponse(f'<iframe src="{console}"></iframe>{form}')) as origin:
        other.goto(origin)
        assert other.frames[1].url != console
        button(other, "Go").click()
        expect(other.locator("body")).to_contain_text("only from its own pages")
    assert desk.approval(id).status == "pending"


def test_every_page_fits_a_phone_and_labels_its_controls(desk, visit):
    long = "W" * 300
    id = desk.call(amount=5, memo=long, user=long)
    desk.call("connect", login={"host": long, "pin": "1"}, code="2", ports=[1, 2])
    desk.call("ship", order=1), desk.call(long)
    page = visit(viewport={"width": 320, "height": 640})
    for path in (
        "",
        "check",
        f"calls/{id}",
        "history?tool=",
        "runs?run_id=r1",
        "tools",
        "tools/connect",
        "nothing",
    ):
        page.goto(f"/desk/{path}")
        assert page.evaluate("document.documentElement.scrollWidth") == 320, path
        controls = page.locator("input:not([type=hidden]), select, textarea")
        assert controls.evaluate_all("all => all.every(one => one.labels.length || one.ariaLabel)"), path
        assert page.locator("h1").count() == 1, path


def test_times_follow_the_browsers_zone(visit):
    page = visit(timezone_id="Europe/Berlin")
    poll(page)
    expect(page.locator("#zone")).to_have_text("Times are in Europe/Berlin.")
