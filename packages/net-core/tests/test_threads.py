"""A thread that saves gets one step's state, while another steps."""

import threading
from copy import deepcopy

import pytest
import torch

from net_core import Mailboxes, NetModule
from net_wire import read_checkpoint

E, R = 2048, 4


@pytest.mark.parametrize("kind", ["module", "copy", "mailboxes"])
def test_a_save_beside_a_stepping_thread_holds_one_step(kind, tmp_path):
    poses, done = torch.ones(E, R, 2), threading.Event()
    net = (
        Mailboxes("L0", E, R, "cpu", uplink=torch.zeros(1))
        if kind == "mailboxes"
        else NetModule("L0", E, R, "cpu")
    )
    net = deepcopy(net) if kind == "copy" else net

    def work():
        while not done.is_set():
            net.step(poses)

    stepper, seen = threading.Thread(target=work), set()
    stepper.start()
    try:
        while len(seen) < 20 and stepper.is_alive():
            net.save(tmp_path / "net")
            for state in (read_checkpoint(tmp_path / "net").state, net.state_dict()):
                (step,) = {*state["step"].tolist(), *state.get("mail.step", state["step"]).tolist()}
                seen.add(step)
    finally:
        done.set()
        stepper.join()
    assert len(seen) >= 20
