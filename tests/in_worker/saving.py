from own_models import models


def save(folder):
    for name in ("gated_cnn", "translator", "with_lambda"):
        getattr(models, name)().save(f"{folder}/{name}.keras")
