"""The page, with 500 hosts, in headless Chromium."""

import os
import re
import shutil
from dataclasses import replace

import pytest
from packaging.version import Version
from playwright.sync_api import sync_playwright

from pyinfra_ort_gpu.status import FleetStatus
from pyinfra_ort_gpu.status.page import render_page
from pyinfra_ort_gpu.support.text import printable
from tests.status import fleets

# The lowest contrast of any text with what lies behind it, by the formula of WCAG 2.
CONTRAST = """() => {
  const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const rgba = (colour) => {
    pen.clearRect(0, 0, 1, 1); pen.fillStyle = colour; pen.fillRect(0, 0, 1, 1);
    return [...pen.getImageData(0, 0, 1, 1).data].map((part) => part / 255);
  };
  const linear = (c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4);
  const light = ([r, g, b]) => 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b) + 0.05;
  const behind = (e) => {
    const colour = rgba(getComputedStyle(e).backgroundColor);
    return colour[3] ? colour : behind(e.parentElement);
  };
  return Math.min(...[...document.querySelectorAll("body *:not(script)")].map((e) => {
    const ratio = light(rgba(getComputedStyle(e).color)) / light(behind(e));
    return Math.max(ratio, 1 / ratio);
  }));
}"""


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium and os.environ.get("CI"):
        pytest.fail("chromium is not on PATH, and CI may not skip it", pytrace=False)
    if not chromium:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=fleets.BROWSER_FLAGS)


@pytest.fixture(scope="module")
def fleet():
    # As text, 1.9 and 535.54 would sort after 1.20 and 535.183.
    old = fleets.deployed(fleets.machine(os_version="20.04"), ort_version="1.20", ort_python="3.10")
    stack = fleets.assessed(old).stacks[0]
    build = replace(stack.spec.wheel.build, version=Version("1.9.0"))
    spec = replace(stack.spec, wheel=replace(stack.spec.wheel, build=build))
    kinds = [
        *fleets.example_fleet().hosts,
        replace(fleets.assessed(old), stacks=(replace(stack, spec=spec),)),
    ]
    hosts = [replace(kinds[n % len(kinds)], name=f"gpu-{n}") for n in range(499)]
    return FleetStatus((*hosts, fleets.hostile()))


@pytest.fixture(scope="module")
def address(fleet, tmp_path_factory):
    path = tmp_path_factory.mktemp("status") / "fleet.html"
    path.write_text(render_page(fleet, fleets.HOSTILE, fleets.NOW), "utf-8")
    return path.as_uri()


@pytest.fixture
def page(browser, address):
    """Every test also shows that the page asks for nothing, and breaks no rule of its policy."""
    page = browser.new_page()
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.goto(address)
    yield page
    page.close()
    assert (requests, complaints) == ([address], [])


def texts(page, selector):
    return page.eval_on_selector_all(selector, "all => all.map(each => each.textContent)")


def names(page):
    return texts(page, ".host th")


def test_hosts_are_grouped_by_their_root_cause(page, fleet):
    groups = {}
    for text in texts(page, ".group th, .host th"):
        if heading := re.fullmatch(r"(.+) (\d+) hosts?", text):
            members = groups[heading[1], int(heading[2])] = []
        else:
            members.append(text)
    causes = ["unreachable", "driver-mismatch", "not-installed", "drift", "No fault"]
    assert [cause for cause, _ in groups] == causes
    assert sum(size for _, size in groups) == 500
    for (cause, size), members in groups.items():
        hosts = [h for h in fleet.hosts if (h.faults[0].code if h.faults else "No fault") == cause]
        assert (size, members) == (len(hosts), [printable(host.name) for host in hosts])


def test_versions_sort_in_version_order(page, fleet):
    hosts = {printable(host.name): host for host in fleet.hosts}
    page.uncheck("#grouped")
    for column, version in {
        "ort": lambda h: min((s.ort_version for s in h.stacks if s.ort_version), default=None),
        "driver": lambda h: h.host and h.host.driver.version and Version(h.host.driver.version),
    }.items():
        for descending in (False, True):
            page.click(f"[data-sort={column}]")
            shown = [version(hosts[name]) for name in names(page)]
            known = [each for each in shown if each]
            assert known == sorted(known, reverse=descending)
            assert (len(shown), shown[-1]) == (500, None)
    assert texts(page, "[aria-sort=descending]") == ["Driver"]
    page.click("[data-sort=name]")
    assert names(page)[1:] == [f"gpu-{n}" for n in range(499)]


def test_filters_combine(page, fleet):
    page.click("[data-filter=fault][value=unverified]")
    assert len(names(page)) == sum(h.stacks[-1].changed for h in fleet.hosts if h.stacks)
    page.click("[data-filter=status][value=error]")
    page.fill("#search", "REBOOT tesla")
    assert names(page) == [f"gpu-{n}" for n in range(1, 499, 9)]
    assert page.text_content("#shown") == "56 of 500 shown"
    page.fill("#search", "no-such-host")
    assert names(page) == []
    page.click("#clear")
    assert len(names(page)) == 500


def test_the_keyboard_is_enough(page):
    press = page.keyboard.press
    for key in ("Tab", "Tab", "Enter"):
        press(key)
    assert set(texts(page, ".host > tr:first-child .badge")) == {"unreachable"}
    press("Escape")
    press("Tab")
    press("/")
    page.keyboard.insert_text("gpu-496")
    assert names(page) == ["gpu-496"]
    assert not page.is_visible(".more")
    for key in (*["Tab"] * 14, "Space"):  # past the checkbox and the twelve headings
        press(key)
    assert texts(page, "[aria-expanded=true]:focus-visible") == ["gpu-496"]
    assert "sudo reboot" in page.inner_text(".more")


def test_a_row_has_the_age_of_its_check_its_models_and_its_last_change(page):
    page.uncheck("#grouped")
    for _ in ("ascending", "descending"):
        page.click("[data-sort=models]")
    slowest = page.locator(".host").first
    cells = [" ".join(text.split()) for text in slowest.locator("td").all_inner_texts()]
    assert cells[7:10] == [
        "verified 22 hours ago",
        "9.4 ms rank.onnx",
        "switch 22 hours ago model slower",
    ]
    slowest.locator("th button").click()
    for part in ("120 nodes on the GPU, 2 on the CPU", "~ numpy 2.2.6 -> 2.3.0", "took 3.1 ms"):
        assert part in slowest.inner_text()


def test_text_from_hosts_stays_text(page):
    said = printable(fleets.HOSTILE)
    assert page.title() == f"Fleet status: {said}".strip()
    assert said in names(page)
    assert any(text.endswith(said) for text in texts(page, ".findings p"))
    assert page.locator("script").count() == 1
    assert page.locator("img, [onfocus], [autofocus]").count() == 0


def test_the_policy_would_stop_a_script_that_got_in(browser):
    html = render_page(fleets.example_fleet(), "a", fleets.NOW)
    intruder = "<script>document.title = 'run'</script>"
    with browser.new_page() as page:
        page.set_content(html.replace("<footer>", f"{intruder}<footer>"))
        assert page.title() == "Fleet status: a"
        assert page.is_visible("#search")


def test_it_can_be_read_without_its_script(browser):
    with browser.new_page(java_script_enabled=False) as page:
        page.set_content(render_page(fleets.example_fleet(), "a", fleets.NOW))
        assert "sudo reboot" in page.inner_text("table")


def test_both_schemes_are_legible_and_a_phone_scrolls_only_the_table(browser):
    backgrounds = set()
    with browser.new_page(viewport={"width": 390, "height": 800}) as page:
        page.set_content(render_page(fleets.example_fleet(), "a", fleets.NOW))
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            backgrounds.add(page.evaluate("() => getComputedStyle(document.body).backgroundColor"))
            assert page.evaluate(CONTRAST) >= 4.5
        assert page.evaluate("() => document.documentElement.scrollWidth") == 390
    assert len(backgrounds) == 2
