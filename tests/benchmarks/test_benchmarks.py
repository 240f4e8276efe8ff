"""That the book shows what the benchmarks saved. Nothing here is timed."""

import method_page


def test_the_method_chapter_shows_the_saved_figures():
    assert method_page.PAGE.read_text() == method_page.current_page(), "run python benchmarks/method_page.py"
