"""Keeping paths, user names and host names out of results, so that they can be shared."""

import contextlib
import getpass
import re
import socket

_PATH = re.compile(r"""(?<![\w:/])(?:[A-Za-z]:\\|~?/)[^\s'"`:,;()<>]*[/\\][^\s'"`:,;()<>]*""")
_QUOTED_PATH = re.compile(r"""(['"])(?:[A-Za-z]:\\|~?/)[^'"]*\1""")


def without_paths(name: str) -> str:
    """For a name in an imported file: a path is cut to its last part."""
    return _PATH.sub(lambda path: re.split(r"[/\\]", path[0])[-1], name)


def scrub(text: str) -> str:
    text = _PATH.sub("<path>", _QUOTED_PATH.sub("<path>", text))
    names = {socket.gethostname(): "<host>"}
    with contextlib.suppress(KeyError, OSError):
        names[getpass.getuser()] = "<user>"
    for name, mask in names.items():
        text = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", mask, text) if name else text
    return text
