"""What a cancel and a shutdown do to an upload that takes its time."""

import sys

import pytest

from tests.support.relay import relayed
from tests.support.user import shell
from tests.support.waiting import until
from trainshed.domain.errors import TrainshedError
from trainshed.embedded import hand_back
from trainshed.embedded.process import Process
from trainshed.settings import Settings


def test_a_cancel_ends_a_slow_upload_and_a_shutdown_waits_for_one(start_service):
    service = start_service(workers=0, joined=True, stop_grace_seconds=0)
    admin = service.admin

    def uploading(size):
        job = admin.submit(
            shell(f"truncate -s {size} $TRAINSHED_MODEL_DIR/w; echo o > $TRAINSHED_OUTPUT_DIR/o")
        )
        until(lambda: admin.job(job)["phase"] == "uploading")
        return job

    with relayed(service.url) as relay:
        worker, relay.bytes_a_second = service.add_worker(join=relay.url), 10e6
        cancelled, finished = uploading("100G"), uploading("100M")
        admin.cancel(cancelled)
        worker.ask_to_stop()
        note = Settings(home=service.data_dir).hand_back_note(worker.pid)
        until(lambda: note.exists() and "MB uploaded so far" in note.read_text())

        cancelled = admin.wait(cancelled)
        assert cancelled["state"] == "cancelled"
        assert cancelled["warnings"] == ["model/ was not stored: the job was cancelled during the upload."]
        assert [each["path"] for each in admin.items(cancelled, "artifacts")] == ["output/o"]

        relay.mend()
        until(lambda: not worker.running)
    assert (admin.job(finished)["state"], note.exists()) == ("succeeded", False)


# On SIGTERM it reports progress for longer than it is given, and then does as its argument says.
WORKER = """
import os, pathlib, signal, sys, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
print("ready", flush=True)
signal.sigwait([signal.SIGTERM])
note = pathlib.Path(f"worker-stopping-{os.getpid()}")
for count in range(10):
    note.write_text(f"{count} MB.")
    time.sleep(0.15)
exec(sys.argv[1])
"""


def test_up_waits_while_workers_get_on_and_names_those_that_gave_something_up(tmp_path, caplog):
    endings = {"sound": "note.unlink()", "stuck": "signal.pause()", "beaten": "sys.exit(1)"}
    workers = [
        Process(
            name, [sys.executable, "-S", "-c", WORKER, ending], {}, tmp_path / name, tmp_path, stop_seconds=1
        )
        for name, ending in endings.items()
    ]
    for worker in workers:
        worker.start()
    until(lambda: all(worker.log.read_text() for worker in workers))
    with pytest.raises(TrainshedError) as raised:
        hand_back.stop_workers(Settings(home=tmp_path), workers)
    assert raised.value.message.startswith(
        "stuck was killed after 1 s without progress. 9 MB. beaten ended with work left. 9 MB. What"
    )
    assert "9 MB." in caplog.messages
    assert not [*tmp_path.glob("worker-stopping-*"), *(worker for worker in workers if worker.running)]
