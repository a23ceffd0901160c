from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest

from tests.support import machines, vw
from tests.support.service import Service
from tests.support.user import python
from trainshed.runtimes import programs
from trainshed.settings import Settings, load

GREET = """
import os, socket, time
leader = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
if os.environ["RANK"] == "0":
    print(leader[0], socket.create_server(leader).accept()[1][0], os.environ["GLOO_SOCKET_IFNAME"])
else:
    while socket.socket().connect_ex(leader):
        time.sleep(0.05)
"""


class SpreadService(Service):
    def add_worker_on(self, machine, disk, **settings):
        self._enter = machine.enter
        own = {"worker_address": machine.address, "home": disk / "data", "cache_dir": disk / "cache"}
        return self.add_worker(cpus=1, **own, **settings)

    def _process(self, name, *arguments, **settings):
        process = super()._process(name, *arguments, **settings)
        if arguments[0] == "worker":
            process.argv = [*self._enter, *process.argv]
        return process


@pytest.fixture
def spread(tmp_path, postgres, redis, s3):
    """A worker on each of two machines. They can download nothing, so their programs are installed ahead."""
    disk, endpoint = tmp_path / "disk", urlsplit(s3.env["AWS_ENDPOINT_URL"])
    disk.mkdir()
    with machines.pair(disk) as pair, ExitStack() as stack:
        service = SpreadService(tmp_path, postgres, redis, s3)
        service.env["PATH"] += f":{programs.bubblewrap(load(Settings)).parent}"
        for machine in pair:
            stack.enter_context(machine.forwarding(endpoint.hostname, endpoint.port))
        stack.callback(service.stop)
        service.start(workers=0)
        for machine in pair:
            service.add_worker_on(machine, disk, vw_dir=vw.python().parents[1])
        assert not list(disk.iterdir())
        yield service


def test_gangs_span_machines_that_have_their_own_addresses_and_share_no_directory(spread, tmp_path):
    user, lines, unseen = spread.admin, vw.examples(300), vw.examples(50, seed=1)

    *addresses, interface = user.log(user.succeed(python(GREET), nodes=2)).decode().split()
    assert (sorted(addresses), interface) == (["192.0.2.1", "192.0.2.2"], "cable")

    dataset = vw.lines_dataset(user, train=lines)
    job = user.succeed(vw.solver("--passes=2"), dataset_id=dataset, nodes=2)
    by_hand, _ = vw.cluster(tmp_path, [lines[0::2], lines[1::2]], "--passes=2")
    assert vw.predictions(tmp_path, user.model(job), unseen) == vw.predictions(tmp_path, by_hand, unseen)
