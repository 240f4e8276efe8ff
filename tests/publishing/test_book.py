"""The real book, built by real papermill at the smoke profile, in a real browser."""

import re
import shutil
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from helpers import ROOT, text_of

import studylib
from studylib import studies
from studylib.results import table

pytestmark = pytest.mark.slow
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


def without_code(page):
    return re.sub(r'(?s)<details class="[^"]*hide.*?</details>|<pre>.*?</pre>', "", page)


def pages(out):
    return [page for page in (out / "html").rglob("*.html") if "_static" not in page.parts]


def test_every_experiment_measured_this_machine(smoke_book):
    stored = table.stored(smoke_book / "results")
    assert set(stored.study) == set(studies.EXPERIMENTS)
    # A search may end on a trial that its budget cut short.
    failed = stored[
        stored.status.isin(["error", "diverged"]) | ((stored.status == "timeout") & (stored.study != "your_model"))
    ]
    assert failed.empty, set(failed.reason)
    for name in studies.EXPERIMENTS:
        text = text_of(without_code((smoke_book / "html" / f"{name}.html").read_text()))
        assert stored.device_name[0] in text
        assert "published" in text
        assert "reference run" not in text


def test_a_chapter_opens_with_its_answer_and_folds_its_code(smoke_book):
    page = (smoke_book / "html" / "mixed_precision.html").read_text().partition("<article")[2]
    assert page.index('class="study-answer"') < page.index("The model and the trials")
    assert ("scatterplot" in page, "scatterplot" in without_code(page)) == (True, False)


def test_citations_lead_to_the_bibliography(smoke_book):
    bibliography = (smoke_book / "html" / "bibliography.html").read_text()
    cited = {key for page in pages(smoke_book) for key in re.findall(r"bibliography.html#([\w-]+)", page.read_text())}
    assert {"cite-inria2020", "cite-wang2020"} <= cited
    assert [key for key in cited if f'id="{key}"' not in bibliography] == []
    assert "Launch prices" in text_of(bibliography)


def test_the_reference_page_holds_the_public_api(smoke_book):
    text = text_of((smoke_book / "html" / "guide" / "api.html").read_text())
    assert [name for name in (*studylib.__all__, *studylib.analysis.__all__) if name not in text] == []
    assert "Searches this machine" in text


def test_pages_and_results_hold_no_path_of_this_machine(smoke_book):
    for path in [*pages(smoke_book), *smoke_book.glob("results/*")]:
        content = path.read_text()
        assert str(smoke_book) not in content, path
        assert f"{ROOT}/" not in content, path


def test_no_page_shows_a_missing_number(smoke_book):
    for page in pages(smoke_book):
        if page.stem in (*studies.NOTEBOOKS, "index"):
            assert not re.search(r"\b(nanx?|NaN|None|infx?)\b|<NA>", text_of(without_code(page.read_text()))), page


@pytest.mark.skipif(not CHROMIUM, reason="chromium is not installed")
def test_every_page_loads_offline_in_a_browser(smoke_book):
    from playwright.sync_api import sync_playwright

    faults = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        tab = browser.new_context(offline=True, viewport={"width": 390, "height": 800}).new_page()
        tab.on("request", lambda r: r.url.startswith(("file:", "data:")) or faults.append(f"asked for {r.url}"))
        tab.on("requestfailed", lambda request: faults.append(f"could not load {request.url}"))
        tab.on("console", lambda message: message.type == "error" and faults.append(message.text))
        tab.on("pageerror", lambda error: faults.append(f"{tab.url}: {error}"))
        for page in pages(smoke_book):
            tab.goto(page.as_uri())
            for address in tab.eval_on_selector_all("a[href]", "links => links.map(link => link.href)"):
                if address.startswith("file:") and not Path(unquote(urlsplit(address).path)).exists():
                    faults.append(f"{page.name} links to {address}")
            assert tab.evaluate("[...document.querySelectorAll('article img')].every(i => i.naturalWidth && i.alt)")
            assert tab.evaluate("document.documentElement.scrollWidth <= innerWidth"), f"{page.name} is too wide"
        tab.goto((smoke_book / "html" / "method.html").as_uri())
        numerator, denominator = (part.bounding_box() for part in tab.locator("mfrac >> nth=0").locator("> *").all())
        assert numerator["y"] < denominator["y"]
    assert not faults
