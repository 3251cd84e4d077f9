"""One L2 cell with given SNRs, for the tests. Configs that differ only in numbers share a kernel.

The default frame has an uplink slot from 2 ms in every 2.5, with 13 data symbols and 51 PRBs.
"""

from dataclasses import replace

import numpy as np
import torch

from net_core import CarrierConfig, NetModule, NRConfig
from net_core._standards.blocks import block_bits
from net_core._standards.curves import default_curves
from net_core._standards.mcs import MCS_TABLES

FADING = NRConfig(downlink=True)
FLAT = NRConfig(downlink=True, carrier=CarrierConfig(fading=False))
CLEAR_DB = 60.0  # at which a flat channel carries the highest MCS without errors
DOWNLINK_DB = 17 - 10 * np.log10(5.1)  # by which the downlink's SINR exceeds `snr_db`
PRB_SLOT_S = 13 / 28_000 / 51  # the airtime of one PRB in an uplink slot


def tuned(config, **settings):
    """`config` with these settings, each in the section that has it."""
    sections = {}
    for section in ("radio", "carrier", "phy", "mac", "stack"):
        own = {name: settings.pop(name) for name in [*settings] if hasattr(getattr(config, section), name)}
        sections[section] = replace(getattr(config, section), **own)
    return replace(config, **sections, **settings)


def block_bytes(mcs, prbs=51, symbols=13, dmrs_re_per_prb=12, table=1):
    return block_bits(MCS_TABLES[table][mcs], prbs, symbols, dmrs_re_per_prb) // 8


def midpoint_db(mcs, prbs=51):
    """The SINR at which half of such blocks fail."""
    return default_curves(1).block_curve(mcs, 8 * block_bytes(mcs, prbs), MCS_TABLES[1][mcs].code_rate)[0]


class Cell:
    def __init__(self, config, snr_db, envs=1, **settings):
        self.snr_db = torch.tensor(snr_db, dtype=torch.float32).expand(envs, -1)
        self.net = NetModule("L2", *self.snr_db.shape, "cpu", tuned(config, **settings), messages=True)
        self._before = {}

    def log_ms(self, steps, size_bytes, prefix="", every=1):
        """Offer `size_bytes` in every so many steps. Returns [step, E, R, place] of delays, or NaN."""
        sizes = torch.as_tensor(size_bytes).expand(self.snr_db.shape)
        outs = (
            self.net.step(None, snr_db=self.snr_db, **{f"{prefix}send_bytes": sizes * (t % every == 0)})
            for t in range(steps)
        )
        return 1000 * torch.stack([out[f"{prefix}msg_delay_s"] for out in outs]).numpy()

    def run(self, *args, **options):
        """The delays alone, in ms."""
        delays_ms = self.log_ms(*args, **options)
        return delays_ms[np.isfinite(delays_ms)]

    def count_from_here(self):
        self._before = self.net.counters()

    def __getitem__(self, counter):
        """[E, R]."""
        return (self.net.counters()[counter].double() - self._before.get(counter, 0)).numpy()

    def prbs_per_block(self, prefix=""):
        """[R], where all slots are whole."""
        blocks = self[prefix + "blocks"] + self[prefix + "retransmissions"]
        return self[prefix + "airtime_s"].sum(0) / blocks.sum(0) / PRB_SLOT_S

    def error_rate(self, prefix=""):
        """[R]."""
        return self[prefix + "block_errors"].sum(0) / self[prefix + "blocks"].sum(0)

    def sent_bytes(self, prefix=""):
        """[E, R]: what has left the queues in this episode, with the packets' headers."""
        return self.net.state_dict()[f"{'downlink' if prefix else 'uplink'}.sent_offset"].double().numpy()
