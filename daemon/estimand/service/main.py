"""The daemon's life: build its parts and connect them, run until a signal comes, and end in good order.

A sample goes from a link (`LinkManager`) to the sensors (`SensorSet`). The scan loop (`Daemon`) runs the scans that are
due, and hands each estimate back to the links and on to the disk (`StoreWriter`). A lab result goes from a link through
the ledger to the models (`LabIntake`). Whatever waits for the disk follows each tick on a task of its own
(`Housekeeping`): reloads (`Reloader`), changes of model (`ModelManager`) and the writes themselves. Scans that
were missed are made from a server's history (`GapFiller`). Of two daemons with the same outputs, only one
writes (`Roles`).
"""

import asyncio
import gc
import logging
import signal
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from threadpoolctl import threadpool_limits

from estimand.config.loading import load_config
from estimand.config.root import Config
from estimand.errors import InputError
from estimand.service import sensor_loader
from estimand.service.clock import Clock
from estimand.service.clock_keeper import ClockKeeper
from estimand.service.daemon import Daemon
from estimand.service.gain_tracker import track_gains
from estimand.service.gap_filler import GapFiller
from estimand.service.housekeeping import Housekeeping
from estimand.service.http import HttpServer
from estimand.service.lab_features import LabFeatures
from estimand.service.lab_intake import LabIntake
from estimand.service.link_manager import LinkManager, links_for
from estimand.service.loop_stats import LoopStats
from estimand.service.metrics import MetricsPage
from estimand.service.model_manager import ModelManager
from estimand.service.reload import Reloader
from estimand.service.roles import Roles
from estimand.service.sensor_set import SensorSet
from estimand.service.status import StatusReporter
from estimand.service.store_writer import StoreWriter
from estimand.service.systemd import notify, start_logging
from estimand.service.tasks import Tasks
from estimand.service.worker_thread import DISK_FAULTS, WorkerThread
from estimand.store.database import DamagedFileError, explained
from estimand.store.disk_space import DiskSpace
from estimand.store.lock import sole_daemon
from estimand.store.record_writer import RecordWriter
from estimand.store.state import State, copy_state, operator

MAX_FIRST_POLL_SECONDS = 10.0
MAX_FIRST_SALVAGE_SECONDS = 3.0
MAX_LAST_WRITE_SECONDS = 4.0

log = logging.getLogger(__name__)


def serve(path: Path, *, dry_run: bool = False) -> None:
    """Runs until SIGTERM or SIGINT."""
    config = load_config(path, live=True)
    start_logging()
    # The matrices are small, and BLAS threads that spin between them would take the loop's core.
    with ExitStack() as stack, threadpool_limits(1):
        if dry_run:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="estimand-dry-run-")))
            copy_state(config.state, folder)
        else:
            folder = config.state
            stack.enter_context(sole_daemon(folder))
        http = _listen(config, dry_run)
        stack.callback(http.stop)
        disk_thread = stack.enter_context(closing(WorkerThread("disk")))
        clock = Clock()
        DiskSpace(folder).release_spare_if_full()  # the databases need room to open
        writer = StoreWriter(disk_thread, State(folder), RecordWriter(folder), clock)
        asyncio.run(_run(path.absolute(), config, clock, writer, http, dry_run))


def _listen(config: Config, dry_run: bool) -> HttpServer:
    try:
        return HttpServer(config.metrics.address)
    except OSError as error:
        if dry_run:  # the real daemon may have the port
            return HttpServer(("127.0.0.1", 0))
        message = f"cannot listen on {config.metrics.listen}: {error.strerror}"
        raise InputError(f"{message}; give each config its own port under 'metrics: listen'") from None


def _check_record(config: Config, record: RecordWriter) -> None:
    """Replace it if the parts that a start reads are damaged. Other damage is found when it is met."""
    with explained(record.path):
        try:
            record.status()
            for name in config.sensors:
                record.at(name)
        except DamagedFileError as error:
            record.replace_damaged(error)
    with suppress(*DISK_FAULTS):  # the upkeep tries again, and reports it
        record.salvage(config.record.max_size, time.monotonic() + MAX_FIRST_SALVAGE_SECONDS)


async def _run(path: Path, config: Config, clock: Clock, writer: StoreWriter, http: HttpServer, dry_run: bool) -> None:
    wakeup = asyncio.Event()  # set by whatever gives the scan loop something to do
    tasks = Tasks(wakeup)
    stats = LoopStats()
    first_links = links_for(config, {}, dry_run=dry_run)
    _check_record(config, writer.record)
    with explained(writer.state.path):
        stored = sensor_loader.find_all(config, writer.state, writer.record)
        sensors = SensorSet(config, stored, writer, clock, wakeup)
        sensors.record_missing_stop()
        clock_keeper = ClockKeeper(sensors, writer, clock)
        labs = LabIntake(sensors, writer, LabFeatures(writer, sensors.lab_blocks), clock, wakeup)
    labs.request_missed_labs(sensors.runtimes.values())
    links = LinkManager(first_links, sensors, labs, Roles(writer.audit, dry_run=dry_run), tasks)
    models = ModelManager(sensors, labs, writer, clock)
    reloader = Reloader(path, sensors, links, labs, writer, clock, dry_run=dry_run)
    reporter = StatusReporter(sensors, links, labs, models, reloader, writer, stats, clock)
    housekeeping = Housekeeping(sensors, labs, models, reloader, writer, reporter, stats.ticked, dry_run=dry_run)
    metrics = MetricsPage(reporter.status, sensors, stats.latency, dry_run=dry_run)
    daemon = Daemon(sensors, links, labs, tasks, stats, clock, clock_keeper, wakeup)

    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTERM, daemon.stop)
    loop.add_signal_handler(signal.SIGINT, daemon.stop)
    loop.add_signal_handler(signal.SIGHUP, reloader.request)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])
    writer.audit("config_loaded", str(path), reloader.fingerprint, who=operator())
    # The first estimates should have their corrections, but a long ledger must not keep every sensor down.
    first_poll = tasks.spawn(labs.poll())
    await asyncio.wait([first_poll], timeout=MAX_FIRST_POLL_SECONDS)
    await writer.flush()
    sensors.lab_blocks.end_grace()
    sensors.flag_blocked_labs()
    gc.freeze()  # or each full collection walks every model

    http.start(metrics.render, healthy=stats.is_ticking, why_not_ready=links.why_not_ready)
    host, port = http.socket.getsockname()[:2]
    log.info("started %s%s; metrics on %s port %d", "a dry run of " if dry_run else "", path, host, port)
    links.open()
    background = [first_poll, tasks.spawn(labs.run()), tasks.spawn(housekeeping.run()), tasks.spawn(models.run())]
    background.append(tasks.spawn(GapFiller(sensors, links, labs, writer, clock).run()))
    background.append(tasks.spawn(track_gains(sensors)))
    background.append(tasks.spawn(_freeze_once_connected(links)))
    notify("READY=1", "STATUS=Running")
    try:
        await daemon.scan_until_stopped()
    finally:
        notify("STOPPING=1")
        for task in background:
            task.cancel()
        clock_keeper.save_skews()
        await _shut_down(sensors, links, housekeeping, writer)


async def _freeze_once_connected(links: LinkManager) -> None:
    """The links make many objects for each tag. Only once, since the cycles among frozen objects are never freed."""
    while links.why_not_ready():  # noqa: ASYNC110
        await asyncio.sleep(1)
    gc.collect()
    gc.freeze()


async def _shut_down(sensors: SensorSet, links: LinkManager, housekeeping: Housekeeping, writer: StoreWriter) -> None:
    sensors.save_all()
    sensors.record_stop()
    await links.close()
    try:
        async with asyncio.timeout(MAX_LAST_WRITE_SECONDS):
            await writer.flush()
            await housekeeping.maintain_record(running=False)
            await writer.close()
    except TimeoutError:
        log.error("the disk does not answer; the last scans are not recorded")
    log.info("stopped")
