"""Where the robots of an assessment drive."""

import numpy as np
import pytest
import torch

from net_core import NRConfig, make_engine
from net_core._tools.assess.route_file import read_routes
from net_core._tools.assess.routes import Driver, Waypoints

CSV = "robot,time_s,x_m,y_m\nagv 1,0,0,0\nagv 1,10,15.5,0\ncrane,0,3,4\ncrane,4,3,-2\n"


def drive(routes, steps, robots=4, step_ms=100, env_ids=range(3), backend="numba"):
    """[steps, E, R, 3]"""
    driver = Driver(
        make_engine("ORACLE", 1, robots, "cpu", NRConfig(control_step_ms=step_ms), backend), routes
    )
    driver.restart(7, torch.tensor(env_ids))
    return torch.stack([driver.step().clone() for _ in range(steps)]).numpy()


def read(tmp_path, text):
    (tmp_path / "routes.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return read_routes(tmp_path / "routes.csv", 0.5)


def test_waypoints_keep_their_speed_and_area_and_start_as_they_go_on():
    poses = drive(Waypoints((10, 20, -5, 5), 2, 0.5), 100, robots=100, env_ids=range(80))
    assert (poses.min((0, 1, 2)) >= [10, -5, 0.5]).all() and (poses.max((0, 1, 2)) <= [20, 5, 0.5]).all()
    moves_m = np.linalg.norm(np.diff(poses, axis=0), axis=-1)
    assert np.median(moves_m) == pytest.approx(0.2, rel=1e-3) and moves_m.max() < 0.2003
    first, last = poses[0, ..., 1].std(), poses[-1, ..., 1].std()
    assert (
        first == pytest.approx(last, rel=0.03) and first < 0.85 * 10 / 12**0.5
    )  # nearer the middle than uniform


@pytest.mark.parametrize("from_file", [False, True])
def test_every_size_step_batch_and_backend_meets_the_same_routes(from_file, tmp_path):
    routes = read(tmp_path, CSV) if from_file else Waypoints((0, 3, 0, 3), 2, 1)
    poses = drive(routes, 30)
    assert np.array_equal(drive(routes, 30, robots=9, env_ids=[2])[:, 0, :4], poses[:, 2])
    assert np.array_equal(drive(routes, 30, backend="reference"), poses)
    assert np.allclose(drive(routes, 150, step_ms=20)[4::5], poses, atol=1e-3)
    assert not np.allclose(poses[:, 0], poses[:, 1])


def test_a_files_routes_keep_their_timing_and_turn_back_at_their_ends(tmp_path):
    routes = read(tmp_path, CSV)
    poses = drive(routes, 250)
    times_s = poses[:, :, 0, 0] / 1.55
    assert np.allclose(poses[:, :, 1, 1], np.maximum(4 - 1.5 * times_s, -2), atol=1e-3)
    assert np.median(abs(np.diff(times_s, axis=0))) == pytest.approx(0.1, rel=1e-3)
    assert times_s.min() < 0.1 and times_s.max() > 9.9 and abs(np.diff(poses, axis=0)).max() < 0.16
    assert (poses[..., 2] == 0.5).all() and routes.names(3) == ["agv 1", "crane", "agv 1"]
    assert (poses[:, :, 2, 1] == 0).all() and not np.allclose(poses[:, :, 2], poses[:, :, 0], atol=1)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CSV.replace("\n", "\r\n"),
        CSV.replace(",", ";").replace(".", ","),
        CSV.replace("agv 1,0", "agv\N{NO-BREAK SPACE}1 ,0"),
        "Routes of March\n\n" + CSV.replace(",", "\t") + "\t\t\t\n",
        CSV.replace("robot,time_s,x_m,y_m", 'Vehicle, "Time (s)", X [m], Y [m]'),
        "y,x,speed,t,id\n0,15.5,1,110,agv 1\n4,3,1,100,crane\n0,0,1,100,agv 1\n-2,3,1,104,crane\n",
        CSV.replace(",0,0,0", ",2026-03-01 08:00:00,0,0")
        .replace(",10,", ",2026-03-01T09:00:10+01:00,")
        .replace(",0,3,", ",2026-03-01 08:00:00Z,3,")
        .replace(",4,3,", ",2026-03-01 08:00:04.0,3,"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(text, tmp_path):
    clean, found = read(tmp_path, CSV), read(tmp_path, text)
    assert found.route_names == clean.route_names and np.array_equal(found.poses_m, clean.poses_m)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "expected the columns robot, time_s"),
        (CSV.replace("x_m", "x_mm"), "expected the columns robot, time_s"),
        (CSV.splitlines()[0], "no rows"),
        (CSV.replace("15.5", "15,5"), "line 3 has 5 cells"),
        (CSV.replace("15.5", "nan"), "in line 3, x_m is 'nan'"),
        (CSV.replace("15.5", "15500"), "from line 2 to 3, robot 'agv 1' moves 15500 m in 10 s"),
        (CSV.replace("crane,4", "crane,0"), "moves 6 m in 0 s"),
        (CSV.replace("crane,4", ",4"), "line 5 names no robot"),
        (CSV.replace(",10,", ",1e10,"), "Are they in seconds"),
        (CSV.replace(",", ";").replace("-2", "-2,5"), "both '.' and ','"),
        (CSV + "Total,14,21.5,2\n", "only line 6 names 'Total'"),
        (CSV.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(text, cause, tmp_path):
    with pytest.raises(ValueError, match=f"routes.csv: .*{cause}"):
        read(tmp_path, text)
