"""The elementary functions, against NumPy and against Sionna."""

import numpy as np
import pytest
import torch
from scipy import stats

from net_core import make_engine
from net_core._lanes import Scope, Value
from net_core._lanes.backends.reference import TorchMachine, literals
from net_core._lanes.draws import Key, peaked
from net_core._lanes.maths import cosine, exp2, log2, reciprocal, sqrt
from net_core._model.levels.nr.decoding import effective_sinr
from net_core._standards.mcs import EESM_BETA


@pytest.fixture(scope="module")
def lanes():
    engine = make_engine("off", 1, 1, "cpu")
    k = TorchMachine(engine._schema.spec.program, 1, engine.init(), literals(engine.device))
    return lambda x: Value(k, float if x.is_floating_point() else int, Scope.ROBOT, x)


def test_the_polynomials_keep_their_stated_errors(lanes):
    x = torch.linspace(-30, 30, 200_001)
    power = torch.exp2(x)
    assert (log2(lanes(power)).raw - power.double().log2()).abs().max() < 5e-6
    assert (log2(lanes(power), coarse=True).raw - power.double().log2()).abs().max() < 9e-4
    assert (exp2(lanes(x)).raw / x.double().exp2() - 1).abs().max() < 1e-5
    assert (reciprocal(lanes(power)).raw * power.double() - 1).abs().max() < 1e-5
    assert (sqrt(lanes(power)).raw / power.double().sqrt() - 1).abs().max() < 1e-5
    assert (cosine(lanes(x)).raw - torch.cos(2 * torch.pi * x.double())).abs().max() < 1.5e-6


def test_draws_of_neighbouring_keys_have_their_distributions(lanes):
    ids = lanes(torch.arange(200_000, dtype=torch.int32))
    key = Key(ids * 0, ids * 0).fold(ids)
    assert stats.kstest(key.uniform(0).raw, "uniform").pvalue > 0.01
    assert all(stats.kstest(normal.raw, "norm").pvalue > 0.01 for normal in key.normal_pair(1))
    draws = np.stack([draw.raw for draw in peaked(key.signed_uniforms(ids * 0, 26), 1.0)])
    assert draws.var() == pytest.approx(1, abs=0.005)
    for power in (1, 2):
        assert abs(np.corrcoef(draws**power) - np.eye(26)).max() < 0.012


@pytest.mark.parametrize("table", [1, 2])
def test_effective_sinr_agrees_with_sionna(lanes, table):
    """Every MCS, Sionna's whole range of -30 to 30 dB, and eight points of a grant."""
    eesm = pytest.importorskip("sionna.sys").EESM(precision="double")
    generator, count = torch.Generator().manual_seed(0), 30_000
    mcs = torch.arange(count) % len(EESM_BETA[table])
    mean = 10 ** (torch.rand(count, 1, generator=generator) * 6 - 3)
    sinr = mean * torch.empty(count, 8).exponential_(generator=generator)
    ours = effective_sinr([*map(lanes, sinr.unbind(1))], lanes(torch.tensor(EESM_BETA[table])[mcs])).raw
    grid = sinr.double()[:, None, :, None, None]
    theirs = eesm(grid, mcs[:, None].int(), mcs_table_index=table)[:, 0]
    inside = (theirs > 1.001e-3) & (theirs < 999)  # it clips there
    assert inside.float().mean() > 0.9
    assert (10 * torch.log10(ours / theirs))[inside].abs().max() < 0.05
