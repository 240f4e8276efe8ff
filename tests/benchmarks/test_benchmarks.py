"""The benchmarks' arithmetic, and that the book shows what they saved. Nothing here is timed."""

import method_page
import numpy as np
import pandas as pd
import trust


def test_the_method_chapter_shows_the_saved_figures():
    assert method_page.PAGE.read_text() == method_page.current_page(), "run python benchmarks/method_page.py"


def test_the_trust_benchmark_counts_both_kinds_of_mistake():
    rows = pd.DataFrame({"repeat": np.arange(20).repeat(2), "twin": list(trust.LAYERS) * 20})
    wobble = 1 + 0.01 * (rows.repeat // 2 % 2)

    def judged(rates):
        found = trust.judge(rows.assign(examples_per_second=rates * wobble), repeats=5)
        return found["false_alarms"], found["detected"]

    assert judged(np.where(rows.twin == "slower", 100, 120)) == ([0, 4], [4, 4])
    assert judged(np.where(rows.repeat % 2, 100, 120)) == ([4, 4], [0, 4])
