"""Whether advised settings keep their promise: `python benchmarks/advice.py`.

Each model goes through `advise`. The printed lines are then run as its user would, in a script of their own.
"""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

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


TORCH_MODEL, TORCH_IMAGE = "resnet18", 64
TORCH_SCRIPT = """import time, timm, torch
model, ends = timm.create_model("{name}"), []
def batches():
    x, y = torch.randn({batch}, 3, {image}, {image}), torch.randint(1000, ({batch},))
    while len(ends) < 6 or ends[-1] - ends[3] < 3 * {seconds}:
        ends.append(time.perf_counter())
        yield x, y
loader = batches()
{lines}
print({batch} * (len(ends) - 4) / (ends[-1] - ends[3]))
"""


def keras_script(name: str, data: str, here: Any) -> str:
    *set_up, compiling, fit = here.keras_lines.splitlines()
    examples = int(-(-TIMED_S * here.examples_per_second // here.batch_size) * here.batch_size)
    return SCRIPT.format(set_up="\n".join(set_up), name=name, compile=compiling, examples=examples, data=data, fit=fit)


def torch_script(here: Any) -> str:
    sizes = {"batch": int(here.batch_size), "image": TORCH_IMAGE, "seconds": TIMED_S}
    return TORCH_SCRIPT.format(name=TORCH_MODEL, lines=here.torch_lines, **sizes)


def main() -> None:
    cases = [
        (f"{MODELS}/models.py:{name}", CASES[name][0], partial(keras_script, name, CASES[name][1])) for name in CASES
    ]
    for model, options, script in [*cases, (f"timm:{TORCH_MODEL}", {"knobs": {"image": TORCH_IMAGE}}, torch_script)]:
        with tempfile.TemporaryDirectory() as out:
            here = (
                studylib.advise(model, 10**5, 1, budget=BUDGET_S, out=out, **options)
                .query("origin == 'measured'")
                .iloc[0]
            )
        printed = subprocess.check_output([sys.executable, "-c", script(here)], cwd=MODELS, stderr=subprocess.DEVNULL)
        share = float(printed.splitlines()[-1]) / here.examples_per_second
        promised = {"model": here.model, "precision": here.precision, "promised": here.examples_per_second}
        print(json.dumps(promised | {"reached_over_promised": share}), flush=True)


if __name__ == "__main__":
    main()
