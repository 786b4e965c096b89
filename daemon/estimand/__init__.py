"""Soft sensors: continuous estimates of lab qualities from process tags.

    fits = estimand.fit(config, history, labs)
    estimates = estimand.replay(config, history, labs, models=fits)

Each name is loaded at its first use, so that `import estimand` is quick and the daemon loads no training library.
"""

from typing import TYPE_CHECKING

from estimand.errors import InputError
from estimand.lazy_exports import lazy_exports

if TYPE_CHECKING:
    from estimand.api.advising import AdviceError, AdviceSet, advise
    from estimand.api.backups import backup, restore
    from estimand.api.batches import StartedBatch, set_batch_start
    from estimand.api.fetching import Fetched, fetch
    from estimand.api.fitting import FitError, Fits, SensorFit, fit
    from estimand.api.labs import LabChange, LabImport, add_lab, add_labs, withdraw_lab
    from estimand.api.monitoring import SensorStatus, SiteStatus, status
    from estimand.api.promotion import Decision, Promotion, Switchover, promote, promote_if_better
    from estimand.api.renewal import Renewal, renew
    from estimand.api.replaying import Replay, replay
    from estimand.api.scores import ScoredSensor, Scores
    from estimand.report.builder import Report
    from estimand.store.backup import Backup
    from estimand.store.restore import Restored
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            "api.advising": ["AdviceError", "AdviceSet", "advise"],
            "api.backups": ["backup", "restore"],
            "api.batches": ["StartedBatch", "set_batch_start"],
            "api.fetching": ["Fetched", "fetch"],
            "api.fitting": ["FitError", "Fits", "SensorFit", "fit"],
            "api.labs": ["LabChange", "LabImport", "add_lab", "add_labs", "withdraw_lab"],
            "api.monitoring": ["SensorStatus", "SiteStatus", "status"],
            "api.promotion": ["Decision", "Promotion", "Switchover", "promote", "promote_if_better"],
            "api.renewal": ["Renewal", "renew"],
            "api.replaying": ["Replay", "replay"],
            "api.scores": ["ScoredSensor", "Scores"],
            "report.builder": ["Report"],
            "store.backup": ["Backup"],
            "store.restore": ["Restored"],
        },
    )

__all__ = [
    "AdviceError",
    "AdviceSet",
    "Backup",
    "Decision",
    "Fetched",
    "FitError",
    "Fits",
    "InputError",
    "LabChange",
    "LabImport",
    "Promotion",
    "Renewal",
    "Replay",
    "Report",
    "Restored",
    "ScoredSensor",
    "Scores",
    "SensorFit",
    "SensorStatus",
    "SiteStatus",
    "StartedBatch",
    "Switchover",
    "add_lab",
    "add_labs",
    "advise",
    "backup",
    "fetch",
    "fit",
    "promote",
    "promote_if_better",
    "renew",
    "replay",
    "restore",
    "set_batch_start",
    "status",
    "withdraw_lab",
]
