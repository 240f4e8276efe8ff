"""How figures look: a device has one colour throughout, and an origin one marker."""

import contextlib
import warnings
import zlib
from collections.abc import Iterator

import matplotlib
import seaborn as sns

# Okabe and Ito's palette, then Tol's muted one; both are made for colour-blind readers.
_DEVICE_COLOURS = {
    "v100": "#0072B2",
    "p100": "#009E73",
    "gtx-1080-ti": "#E69F00",
    "rtx-2080-ti": "#56B4E9",
    "tpu-v2-8": "#CC79A7",
    "tpu-v3-8": "#882255",
    "tpu-v5e-8": "#AA4499",
    "t4": "#999933",
    "rtx-6000": "#44AA99",
    "a100": "#332288",
    "h100": "#117733",
    "rtx-3090": "#DDCC77",
    "rtx-4090": "#CC6677",
    "rtx-5000": "#88CCEE",
    "titan-rtx": "#661100",
    "l4": "#6699CC",
    "k80": "#AAAAAA",
    "xeon-8163": "#777777",
    "xeon-8180-2s": "#777777",
    "cpu-unnamed": "#777777",
}
_OTHER_COLOURS = ("#D55E00", "#000000", "#8C510A", "#EE3377")
ORIGIN_MARKERS = {"measured": "o", "imported": "D", "published": "s", "estimated": "X"}
WIDTH_IN = 6.6


def colour(device: str) -> str:
    return _DEVICE_COLOURS.get(device) or _OTHER_COLOURS[zlib.crc32(device.encode()) % len(_OTHER_COLOURS)]


@contextlib.contextmanager
def drawing() -> Iterator[None]:
    settings = {
        **sns.axes_style("whitegrid"),
        "font.family": "DejaVu Sans",
        "font.size": 10,
        "grid.color": "#E4E4E4",
        "text.parse_math": False,  # a device may be named $x$
    }
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield
