"""The dashboard of a running `demo` with a token, in Chromium."""

import re
import shutil
import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright

from connectors.http.panels import Reject, Sample, Vitals
from connectors.records import Rejected
from streams.serving.watching import Watch
from tests.caller import Caller
from tests.conftest import missing
from tests.deployment import STREAMREC

MARKUP = '<img src=x onerror="document.title=1">'
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        missing("install Chromium to test the dashboard")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="module")
def api(browser):
    command = [*STREAMREC, "demo", "--http=127.0.0.1:0", "--set=token=s3cret", "--set=trainer.in_worker=false"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
        try:
            yield Caller(
                next(found[1] for line in demo.stdout if (found := re.search("http://(.+?)/", line))), "s3cret"
            )
        finally:
            demo.terminate()
        assert demo.wait(20) == 0


@pytest.fixture
def page(browser, api):
    page, faults = browser.new_page(), []
    page.on("pageerror", faults.append)
    page.on("console", lambda said: said.type != "error" or "401" in said.text or faults.append(said.text))
    page.on("request", lambda request: request.url.startswith(f"http://{api.address}/") or faults.append(request.url))
    assert page.goto(f"http://{api.address}/").status == 401
    page.get_by_label("Token").fill("guess")
    page.keyboard.press("Enter")
    expect(page.locator("#refused")).to_contain_text("not this worker's token")
    expect(page.locator("main")).to_be_hidden()
    page.get_by_label("Token").fill("s3cret")
    page.keyboard.press("Enter")
    expect(page.locator("#status")).to_have_text("Live")
    yield page
    page.close()
    assert not faults


def test_the_panels_fill_and_a_visitors_clicks_change_their_list(page):
    for title in ("Throughput", "Latency", "Hit rate"):
        chart = page.locator(".chart", has_text=title)
        expect(chart.locator("output")).to_have_text(re.compile("[1-9]"))
        expect(chart.locator(".line")).to_have_attribute("d", re.compile(r"^M[\d.]+,[\d.]+L"))
    for panel in ("trending", "rules", "variants", "workers"):
        expect(page.locator(f"#{panel} tbody tr").first).to_be_visible()
    expect(page.locator("#policy")).to_have_text("RL policy inactive")

    best = page.locator("#list li").first
    expect(best).to_contain_text("trending")
    for aisle, product, kin in (("Camping", "Navy Tent", "Sleeping Bag"), ("Baking", "Olive Whisk", "Cake Stand")):
        page.get_by_role("button", name="Be a new visitor").click()
        page.get_by_role("button", name=aisle, exact=True).click()
        page.locator("#products").get_by_role("button", name=product).click()
        expect(page.locator("#session li")).to_contain_text([product])
        expect(page.locator("#list li:nth-child(-n+5)", has_text=kin).first).to_be_visible()
        expect(best).not_to_contain_text("trending")
    page.get_by_role("button", name="Buy", exact=True).click()
    expect(page.locator("#session li").first).to_contain_text("purchase")

    page.set_viewport_size({"width": 360, "height": 740})
    assert page.locator("html").evaluate("root => root.scrollWidth") == 360


def test_titles_ids_and_rejects_stay_text(page, api):
    api.post("/items", {"item_id": f"id {MARKUP}", "title": f"title {MARKUP}"})
    api.post(
        "/events", [{"user_id": "..", "item_id": f"id {MARKUP}"}, {"user_id": 1, "item_id": 1, "timestamp": MARKUP}]
    )
    page.get_by_label("Kind of id").select_option("User")
    page.get_by_label("Id", exact=True).fill("..")
    page.get_by_role("button", name="Look up").click()
    expect(page.locator("#session li")).to_contain_text(f"title {MARKUP}id {MARKUP}")
    expect(page.locator("#rejects")).to_contain_text(MARKUP)
    assert (page.locator("img").count(), page.title()) == (0, "streamrec")
    policy = api.raw("GET", "/")[0].headers["Content-Security-Policy"]
    assert ("default-src 'none'" in policy, "trusted-types 'none'" in policy, "unsafe" in policy) == (True, True, False)


def test_samples_hold_each_seconds_change_and_other_workers_add_their_own():
    watch = Watch()
    watch.sample(10, (500, 40, 90), lag=0)
    watch.latencies.extend(n / 1000 for n in range(100))
    watch.sample(11, (530, 44, 99), lag=7)
    watch.sample(12, (530, 44, 99), lag=0)
    vitals = watch.vitals(0)
    vitals.add(Vitals([Sample(11, 30, 4, 9, 5, 20), Sample(12, 0, 0, 0, 1, 3)], [Reject(1, "no_user", "", "")]))
    assert vitals.samples == [Sample(11, 30, 4, 9, 12, 95), Sample(12, 0, 0, 0, 1, 3)]
    assert watch.vitals(11) == Vitals([Sample(12, 0, 0, 0, 0, None)], [])


def test_a_reject_is_dropped_after_an_hour():
    watch = Watch()
    watch.reject(Rejected("bad_timestamp", "ann@example.com is no time"), "HTTP")
    second, kept = watch.vitals(0).rejects[0].time // 1000, []
    for later in (3599, 3602):
        watch.sample(second + later, (0, 0, 0), 0)
        kept.append(len(watch.vitals(0).rejects))
    assert kept == [1, 0]
