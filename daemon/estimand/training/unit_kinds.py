"""How a fit goes about each kind of unit."""

from collections.abc import Callable
from typing import NamedTuple

from estimand.config.sensors import SensorConfig
from estimand.engine.model import UnitKind
from estimand.models.mode_map import ModeMap
from estimand.training import candidates, cross_validation, feature_candidates
from estimand.training.candidates import CandidateSet
from estimand.training.cross_validation import Split
from estimand.training.data import TrainingData
from estimand.training.dataset import Dataset
from estimand.training.feature_candidates import FeatureCandidates, FeatureSet
from estimand.training.gain_bounds import GainBounds


class FitStrategy(NamedTuple):
    """The steps of a fit that differ with the kind of unit."""

    features: Callable[[SensorConfig, TrainingData], FeatureCandidates]
    members: Callable[
        [SensorConfig, Dataset, FeatureCandidates, dict[FeatureSet, float], list[ModeMap], GainBounds | None],
        CandidateSet,
    ]
    """From the features, each set's screening cost, the mode maps to try, and the bounds on the gains."""
    splits: Callable[[Dataset], list[Split]]
    unlabelled_scans: int
    """How many scans without a lab are kept, to place the basis and to sum rates."""


STRATEGIES = {
    UnitKind.CONTINUOUS: FitStrategy(
        feature_candidates.for_continuous, candidates.for_continuous, cross_validation.forward_in_time, 1500
    ),
    UnitKind.BATCH_RUNNING: FitStrategy(
        feature_candidates.for_running_quality, candidates.for_running_quality, cross_validation.by_batches, 12_000
    ),
    UnitKind.BATCH_FINAL: FitStrategy(
        feature_candidates.for_final_quality, candidates.for_final_quality, cross_validation.by_batches, 12_000
    ),
}
