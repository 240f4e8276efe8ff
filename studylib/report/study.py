"""How the released notebooks open their study."""

from collections.abc import Mapping

from studylib.running import parameters
from studylib.studies.lab import Study, carried_out


def open_study(name: str, namespace: Mapping[str, object]) -> Study:
    return carried_out(name, parameters.in_namespace(namespace))
