"""`studylib fetch`: everything that can be downloaded."""

from collections.abc import Sequence

from studylib.datasets import fashion_mnist, images
from studylib.downloads import Offline
from studylib.errors import StudyError, tell
from studylib.results import archives

FETCHERS = {"archives": archives.fetch, "fashion_mnist": fashion_mnist.fetch, "tf_flowers": images.fetch_flowers}


def fetch_all(names: Sequence[str] = ()) -> bool:
    """Whether all arrived. A failure costs one line; being offline ends the attempt."""
    complete, wanted = True, list(names or FETCHERS)
    for position, name in enumerate(wanted):
        try:
            tell(f"{name}: {FETCHERS[name]()}")
        except Offline as error:
            tell(f"{', '.join(wanted[position:])}: {error}")
            return False
        except StudyError as error:
            tell(f"{name}: {error}")
            complete = False
    return complete
