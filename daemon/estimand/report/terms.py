"""What a page calls the results that a sensor is scored against."""

from typing import NamedTuple

from estimand.engine.model import Model


class Terms(NamedTuple):
    """Where the results come from, and the word for one of them."""

    source: str
    result: str


OF_A_LAB, OF_AN_ANALYSER = Terms("lab", "lab"), Terms("analyser", "analyser result")


def fit_terms(model: Model) -> Terms:
    """A fit learns from the analyser, if there is one."""
    return OF_AN_ANALYSER if model.analyser else OF_A_LAB


def replay_terms(model: Model) -> Terms:
    """A replay is scored against the lab, if there is one."""
    return OF_AN_ANALYSER if model.analyser and model.analyser.tag == model.lab else OF_A_LAB
