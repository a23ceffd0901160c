from types import SimpleNamespace

from trainshed.services.storage import blobs
from trainshed_worker.link import transfer
from trainshed_worker.link.rank_state import Control
from trainshed_worker.machine.workspace import Workspace
from trainshed_worker.running import checkpoints


def test_copies_that_a_write_spoils_are_not_published_and_do_not_pile_up(rig, backend, tmp_path, monkeypatch):
    workspace = Workspace(tmp_path / "rank")
    workspace.create()
    context = SimpleNamespace(
        control=Control(rig.plane(), rig.running()), workspace=workspace, reporter=SimpleNamespace()
    )
    saver, folder = checkpoints.Checkpoints(context), workspace.paths().checkpoint
    (folder / "weights").write_text("weights")
    (folder / "log").write_text("")
    upload = transfer.upload

    def upload_as_the_program_writes(*arguments):
        uploaded = upload(*arguments)
        with (folder / "log").open("a") as log:
            log.write("x")
        return uploaded

    def stored():
        blobs.sweep(backend)
        return sorted(path.read_text() for path in backend.blobs.root.rglob("*") if path.is_file())

    with monkeypatch.context() as patch:
        patch.setattr(transfer, "upload", upload_as_the_program_writes)
        for _ in range(3):
            saver.save_while_running()
    assert (rig.sql("SELECT * FROM artifacts"), stored()) == ([], ["weights", "xx"])

    saver.save_while_running()
    assert (len(rig.sql("SELECT * FROM artifacts")), stored()) == (2, ["weights", "xxx"])
