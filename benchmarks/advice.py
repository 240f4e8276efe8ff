"""Whether advised settings keep their promise: `python benchmarks/advice.py`.

Each model goes through `advise`. The printed lines are then run as its user would, in a script of their own.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import studylib

MODELS = Path(__file__).resolve().parent.parent / "tests" / "own_models"
BUDGET_S, TIMED_S = 70, 6
CASES = {
    "gated_cnn": ({}, "np.random.rand(n, 32, 32, 3).astype('float32'), np.eye(10)[np.random.randint(10, size=n)]"),
    "translator": (
        {"input_shape": ["24", "24"]},
        "{k: np.random.randint(1, 500, (n, 24)) for k in ('source', 'target')}, np.random.randint(500, size=(n, 24))",
    ),
}
SCRIPT = """{set_up}
import time, numpy as np, models
model = models.{name}()
optimizer, loss = model.optimizer, model.loss
{compile}
n = {examples}
x, y = {data}
seconds = []
for _ in range(6):
    start = time.perf_counter()
    {fit}
    seconds.append(time.perf_counter() - start)
print(n / sorted(seconds[1:])[2])
"""


def main() -> None:
    for name, (options, data) in CASES.items():
        with tempfile.TemporaryDirectory() as out:
            here = studylib.advise(f"{MODELS}/models.py:{name}", 10**5, 1, budget=BUDGET_S, out=out, **options).iloc[0]
        *set_up, compiling, fit = here.keras_lines.splitlines()
        examples = int(-(-TIMED_S * here.examples_per_second // here.batch_size) * here.batch_size)
        script = SCRIPT.format(
            set_up="\n".join(set_up), name=name, compile=compiling, examples=examples, data=data, fit=fit
        )
        printed = subprocess.check_output(
            [sys.executable, "-c", script], cwd=MODELS, text=True, stderr=subprocess.DEVNULL
        )
        reached = float(printed.splitlines()[-1])
        print(
            json.dumps(
                {
                    "model": name,
                    "promised": here.examples_per_second,
                    "reached_over_promised": reached / here.examples_per_second,
                }
            )
        )


if __name__ == "__main__":
    main()
