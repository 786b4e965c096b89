"""The names under which types and their fields are stored. They belong to the format, not to the code.

To rename something in the code, change the right-hand side here, and old files still open. To change a left-hand
side, or to add or remove a field, is to change the format: see `migrations.py`.
"""

from typing import NamedTuple


class StoredType(NamedTuple):
    """How one class is written."""

    name: str
    fields: dict[str, str]
    """From each stored name to the attribute in the code."""


def _stored(name: str, fields: str) -> StoredType:
    """A field is `stored=attribute`, or one word where the two are spelt alike."""
    pairs = (field.partition("=") for field in fields.split())
    return StoredType(name, {stored: attribute or stored for stored, _, attribute in pairs})


STORED_TYPES = {
    # A model
    "Model": _stored(
        "Model",
        """id kind inputs lab habits=tag_limits lab_limits domain recipe=features scale ensemble belief=initial_state
        gains=sensitivities usual_error held_out_errors schedule=modes longest_batch reach=lab_window lab_overdue
        fitted_labs trained_from trained_until formulas analyser phases bands assays new_unit""",
    ),
    "Baselines": _stored("Yardsticks", "linear last_lab base"),
    "TagLimits": _stored(
        "Habits", "stale_after frozen_after largest_step low high step short_batch noise longest_rest"
    ),
    "LabLimits": _stored("LabLimits", "low high noise max_repeats never_negative"),
    "AnalyserModel": _stored(
        "AnalyserModel", "tag delay cycle settling deadband resolution usual_step max_repeats calibration limits offset"
    ),
    "OffsetModel": _stored("OffsetModel", "initial noise drift lab_limits lab_overdue"),
    "Offset": _stored("Offset", "time level variance outlier"),
    "Code": _stored("Code", "input values tolerance"),
    "Domain": _stored(
        "Domain",
        "centre spread=std reach=univariate_limit persistence boundaries regions codes unsampled_ages age_tolerance",
    ),
    "Region": _stored("Region", "mean covariance index"),
    "FeatureSpec": _stored("Recipe", "every scaling terms settling"),
    "Feature": _stored("Term", "input lag tau window"),
    "Scaling": _stored("Scaling", "centre=mean gain=inverse_std limit"),
    "LabScale": _stored("LabScale", "centre=mean spread=std log"),
    "LabMatchWindow": _stored("LabReach", "within least_age=min_age final_age sure_within start_level end_level"),
    "BatchBand": _stored("BatchBand", "edges mean spread regions precisions shifts limits"),
    "AssayModel": _stored("AssayModel", "course assay_ages batch_ages table"),
    "AssayCourse": _stored("AssayCourse", "ages usual spread gap max_departure max_step"),
    "ModeMap": _stored("Schedule", "boundaries end blend"),
    "Phases": _stored("Phases", "tag names usual longest"),
    "Ensemble": _stored(
        "Ensemble",
        """members priors usual_wait unaided_errors=errors_without_labs unaided_stretch=interval_scale_without_labs
        restarts=resets_per_batch least_deviation=min_std level_variance lab_step_variance base grades
        min_weight""",
    ),
    "Member": _stored(
        "Member",
        """name features=feature_columns schedule=modes parts=bases weights spreads=residual_scales residual corrects
        adaptive bias_gain rate_span relative_noise zero gain_limits""",
    ),
    "BaseTerm": _stored("BaseTerm", "column lab_std log"),
    "GradeEffects": _stored(
        "GradeEffects", "tag names lab_counts feature_columns directions centres effects prior lag longest_lag"
    ),
    "GradeChange": _stored("GradeChange", "grade time step size"),
    "GainLimits": _stored("GainLimits", "A low high"),
    "Basis": _stored("Basis", "scaling linear stretch=inverse_lengthscale centres whitening amplitude"),
    "LocalPredictor": _stored("LocalPredictor", "scaling samples targets gamma neighbours components noise"),
    "Arma": _stored("Arma", "components noise"),
    "Component": _stored("Component", "kind variance tau period phase"),
    # A correction
    "CorrectionState": _stored(
        "CorrectionState",
        """horizon checkpoint=at_horizon entries belief=current evidence evidence_at_horizon analyser assays
        running_batch""",
    ),
    "AnalyserState": _stored("AnalyserState", "health cycle_at result_at offset"),
    "AnalyserHealth": _stored("AnalyserHealth", "condition lost_cycles repeats rest used jumped_at held_levels"),
    "Observation": _stored("Observation", "time level expected std uncorrected"),
    "OffsetState": _stored("OffsetState", "horizon at_horizon labs current results jumps"),
    "PairedLab": _stored("PairedLab", "lab features verdict expected forecast analysed"),
    "Jump": _stored("Jump", "time size"),
    "Evidence": _stored("Evidence", "inputs ages borne_out_at contradictions negative_seen grades"),
    "AppliedLab": _stored("Entry", "lab moment=features verdict expected"),
    "LabResult": _stored("Lab", "tag sampled reported value time_error"),
    "ScanFeatures": _stored(
        "Moment",
        "time batch=batch_key age row totals=rate_totals doubtful=unreliable inputs grade earlier_grade_offset",
    ),
    "EnsembleState": _stored(
        "Belief",
        """time batch=batch_key tracks=kalman_states errors=recent_mse stretch=interval_scale suspect=outlier fallback
        cusum recent_scale grades grade single_lab_grades""",
    ),
    "KalmanState": _stored("Track", "mean covariance"),
    "HeldOutlier": _stored("Suspect", "moment=features value surprise=error"),
    # A sensor's checkpoint
    "SensorState": _stored(
        "SensorState",
        "batches runs=runners offset=handover_offset live former=previous_model rests sources labs scanned_at",
    ),
    "LabTally": _stored("LabTally", "used verdict"),
    "AppliedCorrection": _stored("AppliedCorrection", "correction batch_key uncorrected_offset correction_offset"),
    "Rest": _stored("Rest", "value duration"),
    "Sources": _stored("Sources", "configured confirmed changed_at"),
    "UnsupportedScans": _stored("UnsupportedScans", "start end batch_key inputs"),
    "BatchState": _stored("BatchState", "id start serial=key known_until"),
    "RunnerState": _stored("RunState", "trail=pipeline since=first_scan unsupported applied analyser monitor"),
    "MonitorState": _stored("MonitorState", "batch_key recent_scores step_level out_of_step_at alarm_start alarm_end"),
    "AnalyserSignalState": _stored("AnalyserSignalState", "held scans"),
    "HeldValue": _stored("HeldValue", "value seen_at result_at moved_at cycle_ends_at"),
    "PipelineState": _stored(
        "TrailState",
        "taken=actual other=alternative doubted_at=substituted_at suspects inputs=last_inputs grade_change phase_clock",
    ),
    "PhaseClock": _stored("PhaseClock", "batch_key age phase elapsed running start_unseen"),
    "FilterAndRateState": _stored("Strand", "features=filters totals=rate_totals"),
    "FilterState": _stored(
        "FeatureState", "time serial=batch_key age values history warm_at healed_at=recovered_at bridged"
    ),
}
"""By the name of the class in the code."""
