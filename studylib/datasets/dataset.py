"""A data set that has been found, as a trial needs to know it."""

from dataclasses import dataclass
from typing import Any

IMAGENET_IMAGES = 1_281_167


@dataclass(frozen=True)
class Dataset:
    name: str
    classes: int
    image: int | None = None  # side in pixels, where the images share one
    path: str = ""
    content_hash: str = ""

    def settings(self) -> dict[str, Any]:
        return {"dataset": self.name, "content_hash": self.content_hash, "paths": {"data": self.path}}
