"""The daemon's life: start, signals, and an orderly end."""

import asyncio
import gc
import logging
import signal
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from threadpoolctl import threadpool_limits

from estimand.config.loading import load_config
from estimand.config.root import Config
from estimand.engine.types import Reason
from estimand.errors import InputError
from estimand.service import metrics, sensor_loader
from estimand.service.daemon import Daemon
from estimand.service.housekeeping import Housekeeping
from estimand.service.http import HttpServer
from estimand.service.link_manager import links_for
from estimand.service.store_writer import StoreWriter
from estimand.service.systemd import notify, start_logging
from estimand.service.worker_thread import WorkerThread
from estimand.store.database import explained
from estimand.store.lock import sole_daemon
from estimand.store.record import Record
from estimand.store.state import State, copy_state, operator
from estimand.store.status import fingerprint

LAST_WRITE = 4.0
YOUNG_OBJECTS = 100_000  # samples and scans hold no cycles, so let a large site's die before the collector looks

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
            stack.enter_context(sole_daemon(folder := config.state))
        web = _listen(config, dry_run)
        stack.callback(web.stop)
        disk = stack.enter_context(closing(WorkerThread()))
        asyncio.run(_serve(path.absolute(), config, StoreWriter(disk, State(folder), Record(folder)), web, dry_run))


def _listen(config: Config, dry_run: bool) -> HttpServer:
    try:
        return HttpServer(config.metrics.address)
    except OSError as error:
        if dry_run:  # the real daemon may have the port
            return HttpServer(("127.0.0.1", 0))
        message = f"cannot listen on {config.metrics.listen}: {error.strerror}"
        raise InputError(f"{message}; give each config its own port under 'metrics: listen'") from None


async def _serve(path: Path, config: Config, recorder: StoreWriter, web: HttpServer, dry_run: bool) -> None:
    links = links_for(config, {}, dry_run=dry_run)
    with explained(recorder.state.path):
        found = {
            name: sensor_loader.find(config, name, recorder.state.checkpoints, recorder.record)
            for name in config.sensors
        }
        daemon = Daemon(config, found, links, recorder)
        _close_record(daemon)
    chores = Housekeeping(daemon, path, dry_run=dry_run)
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTERM, daemon.stop)
    loop.add_signal_handler(signal.SIGINT, daemon.stop)
    loop.add_signal_handler(signal.SIGHUP, setattr, chores, "reload_wanted", True)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])
    daemon.audit("config_loaded", str(path), fingerprint(config), operator())
    await daemon.desk.poll()
    await recorder.flush()
    gc.freeze()  # or each full collection walks every model
    gc.set_threshold(YOUNG_OBJECTS)

    web.start(metrics.MetricsPage(daemon, dry_run=dry_run).page, lambda: daemon.alive, lambda: daemon.board.ready)
    host, port = web.socket.getsockname()[:2]
    manner = "a dry run of " if dry_run else ""
    log.info("started %s%s; metrics on %s port %d", manner, path, host, port)
    daemon.board.open()
    working = daemon.spawn(chores.run()), daemon.spawn(chores.succession.run())
    notify("READY=1", "STATUS=Running")
    try:
        await daemon.scan_until_stopped()
    finally:
        notify("STOPPING=1")
        for job in working:
            job.cancel()
        await _wind_up(daemon, chores)


def _close_record(daemon: Daemon) -> None:
    """A daemon that was killed left its last estimates in the record as if they still stood."""
    record = daemon.recorder.record
    pulse = record.status()
    died = pulse.time if pulse and daemon.config.clock == "wall" else 0.0
    for name, post in daemon.posts.items():
        if (last := record.at(name)) and last.estimate.reason is not Reason.STOPPED:
            post.died(max(last.estimate.time, died))


async def _wind_up(daemon: Daemon, chores: Housekeeping) -> None:
    recorder = daemon.recorder
    daemon.save_all()
    daemon.halt()
    await daemon.board.close()
    try:
        async with asyncio.timeout(LAST_WRITE):
            await recorder.flush()
            await chores.tidy(running=False)
            await recorder.disk.run(recorder.record.close)
            await recorder.disk.run(recorder.state.close)
    except TimeoutError:
        log.error("the disk does not answer; the last scans are not recorded")
    log.info("stopped")
