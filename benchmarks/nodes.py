"""Two nodes on one machine, each in a network of its own, and the soak's faults in which one leaves and comes back.

Their host names resolve to the loopback. It needs root, and the `ip` command.
"""

import os
import subprocess
import sys
from contextlib import ExitStack, suppress

import psutil
import soak
from soak import last_step, outcome, wait_for

ADDRESSES = ("10.77.0.1", "10.77.0.2")
FAULTS = ("terminate", "kill")
EAGER = "--rdzv-conf=last_call_timeout=2,keep_alive_interval=1,keep_alive_max_attempt=5"  # It shortens the waits.


class Node:
    def __init__(self, stack, log):
        self.log = log
        self.launcher = None
        script = "hostname localhost && ip link set lo up && echo && exec cat"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.holder = stack.enter_context(subprocess.Popen(["unshare", "--net", "--uts", "sh", "-c", script], **pipes))
        stack.callback(self.kill)
        if not self.holder.stdout.readline():
            raise OSError("cannot make a network namespace")
        self.inside = ["nsenter", f"--target={self.holder.pid}", "--net", "--uts"]

    def ip(self, words):
        subprocess.run([*self.inside, "ip", *words.split()], check=True)

    def launch(self, words):
        """The command of docs/training.md."""
        meeting = ["--rdzv-backend=c10d", "--rdzv-id=soak", f"--rdzv-endpoint={ADDRESSES[0]}:29500", EAGER]
        command = [sys.executable, "-m", "recon", "launch", "--nnodes=1:2", "--max-restarts=1000", *meeting]
        with self.log.open("a") as log:
            environment = {**os.environ, "OMP_NUM_THREADS": "1"}
            command = [*self.inside, *command, "-m", "recon", *map(str, words)]
            self.launcher = subprocess.Popen(command, stdout=log, stderr=log, env=environment)

    def terminate(self):
        self.launcher.terminate()
        self.launcher.wait(120)

    def kill(self):
        if self.launcher and self.launcher.poll() is None:
            for process in [*psutil.Process(self.launcher.pid).children(recursive=True), self.launcher]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self.launcher.wait()


def linked_nodes(stack, root):
    first, second = (Node(stack, root / f"node_{number}.log") for number in (0, 1))
    first.ip(f"link add wire type veth peer name wire netns {second.holder.pid}")
    for node, address in zip((first, second), ADDRESSES, strict=True):
        node.ip(f"address add {address}/24 dev wire")
        node.ip("link set wire up")
    return first, second


def soak_nodes(root, faults):
    """The run is endless until the faults are over, and then gets its length. Returns how it compares."""
    folder = root / "nodes"
    words = [*soak.SETTINGS.split(), *soak.ROUNDING_SETTINGS.split(), "SOLVER.LR_POLICY", "constant"]

    def trains_on(processes):
        def latest_attempt():
            lines = (folder / "stdout.log").read_text().splitlines() if (folder / "stdout.log").exists() else []
            starts = [number for number, line in enumerate(lines) if "process(es) on" in line]
            return "\n".join(lines[starts[-1] :]) if starts else ""

        wait_for(lambda: f"{processes} process(es)" in (text := latest_attempt()) and " step " in text, pause=0.1)
        print(f"step {last_step(folder)}, on {processes} node(s)", flush=True)

    with ExitStack() as stack:
        nodes = linked_nodes(stack, root)
        endless = [*words, "SOLVER.MAX_EPOCH", 10**6, "OUTPUT_DIR", folder]
        for node in nodes:
            node.launch(endless)
        for fault in faults:
            trains_on(2)
            getattr(nodes[1], fault)()
            trains_on(1)
            nodes[1].launch(endless)
        trains_on(2)
        (folder / "STOP").touch()
        assert [node.launcher.wait(60) for node in nodes] == [0, 0]
        words += ["SOLVER.MAX_EPOCH", str(last_step(folder) // soak.STEPS_PER_EPOCH + 2)]
        for node in nodes:
            node.launch([*words, "OUTPUT_DIR", folder])
        assert nodes[0].launcher.wait(300) == 0
    assert outcome(folder)["outcome"] == "finished"
    assert "Traceback" not in "".join(node.log.read_text() for node in nodes)

    unbroken = soak.Run(root / "nodes_unbroken", root / "nodes_unbroken.log", [*words, "TRAIN.CHECKPOINT_KEEP=0"], None)
    assert unbroken.launcher.wait() == 0
    return soak.within_rounding(folder, unbroken.folder)
