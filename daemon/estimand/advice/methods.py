"""From an entry of the config to its method."""

from estimand.advice.batches import Past
from estimand.advice.contract import Advice
from estimand.advice.curve.advising import advise_curve
from estimand.advice.furnace.advising import advise_furnace
from estimand.advice.learning.advising import advise_learning
from estimand.config.advice_curve import CurveAdvice
from estimand.config.advice_furnace import FurnaceAdvice
from estimand.config.advice_learning import LearningAdvice
from estimand.config.root import Config


def advise(name: str, config: Config, past: Past) -> Advice:
    """`past` is empty for an entry without a source. An InputError from here is shown behind the entry's name."""
    match settings := config.advice[name]:
        case CurveAdvice():
            return advise_curve(settings, past)
        case LearningAdvice():
            return advise_learning(settings, config, past)
        case FurnaceAdvice():
            return advise_furnace(settings)
