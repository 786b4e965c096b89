"""The `advice` section: named entries, each with the keys of its `method`."""

from typing import Annotated, get_args

from pydantic import Field

from estimand.config.advice_curve import CurveAdvice
from estimand.config.advice_entry import AdviceEntry
from estimand.config.advice_furnace import FurnaceAdvice
from estimand.config.advice_learning import LearningAdvice

AnyAdvice = CurveAdvice | LearningAdvice | FurnaceAdvice
AdviceConfig = Annotated[AnyAdvice, Field(discriminator="method")]

METHODS: dict[str, type[AdviceEntry]] = {
    get_args(entry.model_fields["method"].annotation)[0]: entry for entry in get_args(AnyAdvice)
}
