"""The screen of `estimand explain`."""

import math

from estimand.cli.views.movement import print_movement
from estimand.cli.views.table import say, stamp, table
from estimand.engine.correction_state import FAULTS, LabOutcome, Verdict
from estimand.engine.input_checks import InputHealth
from estimand.engine.model import Model
from estimand.engine.scanner import Reading
from estimand.engine.types import Estimate, Reason, text_key
from estimand.errors import InputError
from estimand.store.batch_progress import deviating_inputs, phase_name
from estimand.store.model_store import ModelStore
from estimand.store.reader import StateReader
from estimand.store.record_chunks import RecordedScan
from estimand.times import format_duration, format_time
from estimand.words import counted, number, printable

MAX_LABS = 8
UNUSED = (Verdict.HELD, *FAULTS)
MEANINGS = {
    Reason.STOPPED: "The daemon had stopped.",
    Reason.FAULT: "The model failed numerically. Read the daemon's log, and fit again.",
    Reason.NO_MODEL: "No model was live: there was none, it did not suit the config, or it was still catching up. "
    "`estimand models` says which.",
    Reason.NO_BATCH: "The unit was idle. There is nothing to do.",
    Reason.NOT_RUNNING: "The formula `running` was false. If the unit was running, check that formula and its tags.",
    Reason.NEW_GRADE: "Lab results had yet to bear the model out for this grade. It takes two; draw them.",
    Reason.NEW_PHASE: "The batch was in a phase that no training batch had. Refit if that phase is now usual.",
    Reason.NEW_UNIT: "The model came from the pool, and no lab result of this unit had borne it out. Draw a sample.",
    Reason.OUT_OF_STEP: "The batch looked like the usual batch at another age, as after a hold. Draw a sample; a "
    "result near the estimate clears that. If the control system has a phase tag, give it as `batch.phase`.",
    Reason.BATCH_DEVIATES: "The batch was, or had just been, unlike all the good batches, and no later lab result had "
    "borne the model out. Check the batch, and draw a sample.",
    Reason.GRADE_CHANGE: "The grade had just changed, and the change was still passing through the unit. It passes.",
    Reason.BATCH_START_UNKNOWN: "The batch began while estimand could not see it, so its age is unknown. "
    "Give its start with `estimand batch`.",
    Reason.INPUTS_LOST: "More than a third of the inputs were lost, or the batch tag had yet to arrive. "
    "Check the link and the tags with `estimand check`.",
    Reason.INPUT_REPLACED: "A lost input that matters was imputed, and the interval is wider. Check that tag.",
    Reason.INPUT_UNCERTAIN: "A spike was held back, a sensor that feeds this one was uncertain, or the grade or "
    "`running` was lost. If it lasts, check that input.",
    Reason.BATCH_TAG_LOST: "The batch tag was lost, and the batch was taken to be still running. Check that tag.",
    Reason.BATCH_OVERRUN: "The batch, or its phase, had lasted 10% longer than the longest in training. "
    "Refit if that is now usual.",
    Reason.UNSAMPLED_AGE: "No lab result had borne the model out at this age of a batch. Draw a sample at such an age.",
    Reason.OUTSIDE_DOMAIN: "Inputs were where no lab result had borne the model out. Check them; if they are right, "
    "draw a sample. If the move is for good, refit with `estimand fit --recorded`.",
    Reason.FAULT_LINGERS: "The named inputs had been lost or outside the domain, and that still moved the estimate "
    "through its filters or integrals. It passes, at the latest with the batch.",
    Reason.GAP_BRIDGED: "Filters or integrals held values from across a gap. It passes, at the latest with the batch.",
    Reason.WARMING_UP: "The filters had just started. It passes.",
    Reason.BELOW_ZERO: "The estimate was clearly below zero, where no lab result has been. Draw a sample.",
    Reason.ANALYSER_JUMPED: "The analyser had leapt far from the estimate, as in a calibration, and its results were "
    "held back. It passes when the analyser comes back, or once the new level has lasted.",
    Reason.ANALYSER_STUCK: "The analyser's value had stood still for too long. Check the analyser. If it is sound, "
    "give its tag a longer `frozen_after`.",
    Reason.ANALYSER_LOST: "For several cycles, the analyser's tag had been bad, stale or impossible. Check the "
    "analyser, and its tag with `estimand check`.",
    Reason.LAB_FAULTY: "The last lab results were impossible or stuck, and were not used. Check the lab, the analyser "
    "and their units. If the results are right, give the lab's tag a `range` or `frozen_after`.",
    Reason.LAB_DISAGREES: "The last lab result was far from the estimate, and was held back. Check it; then revise or "
    "withdraw it with `estimand lab`, or sample again.",
    Reason.CORRECTION_UNCONFIRMED: "The correction had made a jump, or had learnt from doubtful inputs. The next lab "
    "result confirms or undoes that; draw one.",
    Reason.MODEL_FAILING: "On the latest lab results, the model was clearly worse than holding the last one. "
    "Check the inputs, and refit.",
    Reason.CORRECTION_AT_LIMIT: "The lab results asked for more than `max_correction`. Check the inputs and the lab; "
    "if both are right, refit.",
    Reason.CORRECTION_HELD: "The formula `correct_when` was false or lost, and the lab results asked for quite another "
    "correction. Release it, or check its tags.",
    Reason.CORRECTION_RAMPING: "The correction was still on its way, at `max_step` a scan. It passes.",
    Reason.LAB_OVERDUE: "No lab result had come for a long time. Check the lab's feed, or add one with `estimand lab`.",
    Reason.INPUT_MOVED: "The named inputs were read from another address than before. The next lab result that is "
    "near the estimate clears that; draw one.",
    Reason.LABS_BLOCKED: "The daemon could not take lab results. `estimand status` and the log say why.",
    Reason.HANDOVER: "After a change of model, the value was still outside the new one's interval. It passes.",
    Reason.OK: "Every input that matters was valid, and lab results had borne the model out at such inputs.",
}


def print_explanation(reader: StateReader, sensor: str, at: float | None, since: float | None = None) -> None:
    in_force = reader.in_force(sensor, at)
    if not in_force:
        _print_absence(reader, sensor, at)
        return
    estimate = in_force.estimate
    scan = reader.record.at(sensor, estimate.time, changes=False) or in_force
    if since is not None and since >= scan.estimate.time:
        raise InputError(f"--since: give a time before the scan at {format_time(scan.estimate.time)}")
    print(f"{sensor} at {format_time(scan.estimate.time)}: {estimate.status} ({estimate.reason})")
    meaning = MEANINGS[estimate.reason]
    if estimate.suspects:
        meaning += f" It concerns {', '.join(estimate.suspects)}."
    say(meaning, "  ")
    if scan.reading and not in_force.reading:
        say(f"This status dates from {stamp(estimate.time)}, between scans; the inputs below are the scan's.", "  ")
    model = _model(reader, estimate)
    print("", *table(_facts(estimate, scan, model)), sep="\n")
    if estimate.deviating:
        print("\nThe batch deviated from the good batches at this point:")
        for one in deviating_inputs(reader, scan, model):
            say(f"{one}.", "  ! ", "    ")
    if scan.reading and estimate.value is not None:
        print_movement(reader, scan, since)
    analysed = reader.state.analyser_results.outcomes(sensor, estimate.model, MAX_LABS, until=scan.estimate.time)
    if scan.reading:
        print(
            "", *table(_inputs(scan.inputs, scan.reading, analysed[-1] if analysed else None), right=(1, 2)), sep="\n"
        )
    if analysed:
        print(f"\nThe last results of the analyser {analysed[-1].lab.tag} by then:")
        _print_results(analysed)
    if estimate.model and reader.config.sensors[sensor].lab:
        _print_labs(reader, sensor, estimate.model, scan.estimate.time)


def _print_absence(reader: StateReader, sensor: str, at: float | None) -> None:
    last = reader.record.at(sensor, math.inf if at is None else at, changes=False)
    if at is not None:
        why = "the daemon was not scanning it" if last else "the record begins later"
        say(f"{sensor} had no estimate at {format_time(at)}: {why}.")
    elif reader.running:
        say(f"{sensor} has no estimate now: the daemon has no current scan of it.")
    else:
        say(f"{sensor} has no estimate now: the daemon {'is silent' if reader.silent else 'is not running'}.")
    if last:
        print(f"For the last scan before that, give --at {format_time(last.estimate.time)}")


def _model(reader: StateReader, estimate: Estimate) -> Model | None:
    """None once it has been removed; the record still has most of what there is to say."""
    try:
        return ModelStore(reader.config, estimate.sensor).read(estimate.model) if estimate.model else None
    except InputError:
        return None


def _facts(estimate: Estimate, scan: RecordedScan, model: Model | None) -> list[tuple[str, str]]:
    """`estimate` is the scan's own, or a later change of its status."""
    facts = []
    live = scan.model_estimates.get(estimate.model)
    if live and estimate.value is not None and estimate.uncorrected is not None:
        interval = f"90% interval {number(estimate.lower, 5)} to {number(estimate.upper, 5)}"
        offset = f"{scan.offset:+.4g}, fading since the change of model" if scan.offset else "0"
        if scan.offset and live.value == estimate.value:  # as under limits on the correction
            offset += "; part of the two above"
        facts += [
            ("Value", f"{number(estimate.value, 5)}, {interval}"),
            ("  uncorrected", number(estimate.uncorrected, 5)),
            ("  correction", f"{live.value - estimate.uncorrected:+.4g}, from the labs since the fit"),
            ("  handover offset", offset),
        ]
    facts.append(("Model", estimate.model or "none"))
    for model_id, shadow in scan.model_estimates.items():
        if model_id != estimate.model:
            facts.append(("  in shadow", f"{model_id} gave {number(shadow.value, 5)}"))
    if estimate.batch and scan.reading:
        age_known = scan.reading.batch.reason is not Reason.BATCH_START_UNKNOWN
        age = f"{format_duration(scan.reading.batch.age)} old" if age_known else "of unknown age"
        facts.append(("Batch", f"{estimate.batch}, {age}"))
    if estimate.mode:
        facts.append(("Mode", str(estimate.mode)))
    if model and (phase := phase_name(model, estimate, scan.reading)):
        facts.append(("Phase", printable(phase)))
    if estimate.deviation is not None:
        facts.append(("Deviation", f"{estimate.deviation:.2f}; above 1 is an alarm"))
    return facts


def _inputs(names: tuple[str, ...], reading: Reading, analysed: LabOutcome | None) -> list[tuple[str, ...]]:
    """`analysed` is the analyser's last result. Its tag can pass the checks of an input, and still not be used."""
    rows: list[tuple[str, ...]] = [("INPUT", "VALUE", "AGE", "HEALTH")]
    texts = dict(reading.texts)
    for tag, value, health, taken in zip(names, reading.values.tolist(), reading.health, reading.taken, strict=True):
        if math.isfinite(taken):
            age = format_duration(round(max(reading.time - taken, 0), 3))
            shown = printable(text_key(texts[tag])) if tag in texts else number(value, 6)
            words = InputHealth(health).name.lower().replace("_", " ")
            if analysed and tag == analysed.lab.tag and health == InputHealth.OK and analysed.verdict in UNUSED:
                words = f"not in use ({analysed.verdict})"
            rows.append((tag, shown, age, words))
        else:
            rows.append((tag, number(value, 6), "-", "unheard"))
    return rows


def _print_labs(reader: StateReader, sensor: str, model_id: str, scan_time: float) -> None:
    outcomes = reader.state.verdicts.as_of(sensor, model_id, scan_time)
    outcomes = [outcome for outcome in outcomes if outcome.verdict is not Verdict.FITTED]
    if not outcomes:
        print("\nThe model had taken no lab result since its fit.")
        return
    used = sum(outcome.verdict is Verdict.USED for outcome in outcomes)
    assays = sum(outcome.verdict is Verdict.IN_PROCESS for outcome in outcomes)
    uses = f"{used} used as final and {assays} as in-process" if assays else f"{used} used"
    shown = f"; the last {MAX_LABS}" if len(outcomes) > MAX_LABS else ""
    print(f"\n{counted(len(outcomes), 'lab result')} as they stood then, {uses}{shown}:")
    _print_results(outcomes[-MAX_LABS:])


def _print_results(outcomes: list[LabOutcome]) -> None:
    rows = [("SAMPLED", "VALUE", "EXPECTED", "VERDICT", "SINCE")]
    for _, _, lab, verdict, expected in outcomes:
        values = number(lab.value, 6), number(expected[0] if expected else None)
        rows.append((format_time(lab.sampled), *values, verdict, stamp(lab.reported)))
    print(*table(rows, right=(1, 2)), sep="\n")
