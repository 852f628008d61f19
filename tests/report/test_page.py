"""The page in headless Chromium. Screenshots stay in build/report-pages."""

import os
import shutil
from pathlib import Path

import pytest
from support.build import ROOT
from support.machine import run
from support.mpirun import need_memory

pytestmark = pytest.mark.browser
OPTIONS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    " --disable-component-update --disable-sync --window-size=1200,900"
)
PAINTED = """
    const map = document.getElementById("map");
    const { data } = map.getContext("2d").getImageData(0, 0, map.width, map.height);
    return new Uint32Array(data.buffer).filter((it) => it === 0xff550f2d).length;
"""


@pytest.fixture(scope="module")
def browser():
    from selenium import webdriver
    from selenium.webdriver.chrome.service import Service

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    # The page needs no network, so the browser gets no names either.
    words = [*OPTIONS.split(), "--host-resolver-rules=MAP * ~NOTFOUND"]
    for word in words + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(word)
    with webdriver.Chrome(service=Service(shutil.which("chromedriver")), options=options) as it:
        yield it


@pytest.fixture
def show(browser, request):
    """`show(*command)` runs a job and opens its page, which must load nothing and log nothing."""

    def open_page(*command, **options):
        run("tagwire", "run", "--report", "r.html", *command, **options)
        browser.set_window_size(1200, 900)
        browser.get(Path("r.html").absolute().as_uri())
        kept = ROOT / "build/report-pages" / request.node.name
        kept.parent.mkdir(exist_ok=True)
        shutil.copy("r.html", kept.with_suffix(".html"))
        browser.set_window_size(
            1200, browser.execute_script("return document.body.scrollHeight") + 200
        )
        browser.save_screenshot(str(kept.with_suffix(".png")))

    yield open_page
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert browser.get_log("browser") == []


def texts(browser, selector):
    script = (
        "return [...document.querySelectorAll(arguments[0])].map((it) => it.textContent.trim())"
    )
    return browser.execute_script(script, selector)


def point_at(browser, across, down):
    """Moves the mouse over the heat map, by pixels from its middle, and gives the readout."""
    from selenium.webdriver import ActionChains

    canvas = browser.find_element("id", "map")
    ActionChains(browser).move_to_element(canvas).move_by_offset(across, down).perform()
    return browser.find_element("id", "cell").text


def fits(browser, width):
    browser.set_window_size(width, 900)
    return browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")


def test_2_ranks(show, browser, launch, job):
    show(*launch(2), job, "halo", env={"TAGWIRE_TRANSPORTS": "tcp,self", "TAGWIRE_DEVICES": "lo"})
    assert texts(browser, "#ranks td:first-child") == ["0", "1"]
    assert browser.execute_script(PAINTED) > 0
    assert point_at(browser, 80, -50) == "From 0 to 1: 328 KiB, count 6\nPath: tcp (fallback)"
    browser.find_element("css selector", "[name=layer][value='1']").click()
    assert point_at(browser, -50, 80).startswith("From 1 to 0: 24 B, count 3")
    browser.find_element("css selector", "[name=layer][value=paths]").click()
    assert "tcp (fallback)" in browser.find_element("id", "scale").text
    assert "TAGWIRE_TRANSPORTS" in browser.find_element("css selector", ".fallback").text
    assert fits(browser, 500)


def test_256_ranks(show, browser, launch, job):
    need_memory(6)
    # With so many ranks on few cores, mpirun can miss that one called MPI_Finalize.
    lenient = {f"{it}_allowed_exit_without_sync": 1 for it in ("OMPI_MCA_orte", "PRTE_MCA_prte")}
    show(*launch(256), job, "halo", env=lenient, seconds=900)
    labels = [str(rank) for rank in range(256)]
    assert texts(browser, "#ranks td:first-child") == labels
    assert len(texts(browser, ".columns .bar")) == 256 and browser.execute_script(PAINTED) > 0
    browser.find_element("css selector", "#ranks th").click()
    assert texts(browser, "#ranks td:first-child") == labels[::-1]
    assert Path("r.html").stat().st_size < 2 << 20
    assert browser.execute_script("return document.body.scrollHeight") < 4500
    assert fits(browser, 500)


def test_hostile_names(show, browser, launch, job):
    name = "</script><img src=x onerror=alert(1)><!--'\"\x1b\u202e"
    program = shutil.copy(job, Path.cwd() / "<b onclick=alert(1)>")
    script = 'name=$1$(printf "\\377"); shift; exec "$@" "$name"'
    show(*launch(2), "sh", "-c", script, "sh", name, program, "halo")
    shown = "</script><img src=x onerror=alert(1)><!--'\"\\u{1b}\\u{202e}"
    assert f"{shown}\\xff" in texts(browser, "#communicators td")
    assert shown.replace("'", "'\\''") in browser.title
    assert "<b onclick=alert(1)>" in texts(browser, "code")[0]
    assert texts(browser, "img, [onclick], [onerror]") == []
    assert browser.execute_script(PAINTED) > 0
