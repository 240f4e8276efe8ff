import os
import runpy
from pathlib import Path

import keras
from own_models import models, unusual

CASES = Path(__file__).parent.parent / "cases"


def save(folder):
    for name in ("gated_cnn", "translator", "with_lambda"):
        getattr(models, name)().save(f"{folder}/{name}.keras")


def save_unusual(folder):
    for build in (unusual.adapted_text, unusual.closed_vocabularies):
        build().save(f"{folder}/{build.__name__}.keras")
    os.chdir(folder)
    runpy.run_path(str(CASES / "make_legacy_h5.py"))
    unusual.dense(2, 2).save_weights("only.weights.h5")
    leaves_a_file = keras.layers.Lambda(lambda x, path=f"{folder}/ran": (open(path, "w").close(), x)[1])  # noqa: PTH123
    keras.Sequential([keras.Input((2,)), leaves_a_file]).save("with_lambda.h5")
    Path("ran").unlink()
