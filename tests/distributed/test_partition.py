import signal
import sys

import stalwart
from tests.support import learners
from tests.support.cli import finish
from tests.support.namespaces import Namespace

STALWART = sys.executable, "-m", "stalwart"
ADDRESS = "tcp://192.0.2.1:5556"


def test_a_worker_on_another_network_outlasts_a_partition(tmp_path):
    folder = tmp_path / "run"
    with Namespace(tmp_path) as here, Namespace(tmp_path, parent=here) as there:
        here.ip(f"link add near type veth peer name far netns {there.pid}")
        for side, device, host in ((here, "near", 1), (there, "far", 2)):
            side.ip(f"address add 192.0.2.{host}/24 dev {device}")
            side.ip(f"link set {device} up")
        settings = {"workers": 0, "listen": ADDRESS, "timeout": 2}
        learner = here.start(*STALWART, *learners.arguments(folder, **settings))
        learners.wait_for_log(folder, "stalwart worker", learner)
        command = learners.log(folder).partition("run: stalwart")[2].splitlines()[0]
        worker = there.start(*STALWART, *command.split())
        learners.wait_for_progress(folder, 1, worker)

        there.ip("link set far down")
        learners.wait_for_log(folder, r"Dropped worker.*\n.*Waiting for one", learner)
        there.ip("link set far up")
        learners.wait_for_progress(folder, 1, worker)

        worker.send_signal(signal.SIGTERM)
        assert finish(worker).status == 143
        learners.wait_for_log(folder, "Worker .* left", learner)
        learner.send_signal(signal.SIGTERM)
        assert finish(learner).status == 143
    learners.assert_exact_count(folder, stalwart.load(folder).steps)
