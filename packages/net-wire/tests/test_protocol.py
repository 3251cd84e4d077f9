import subprocess
import sys

import pytest

from net_wire import INPUTS, OUTPUTS, PROTOCOL, ProtocolError, Version, check_protocol, select


def test_a_later_minor_version_serves_an_earlier_one():
    check_protocol("old", Version(1, 0), "new", Version(1, 3))
    with pytest.raises(ProtocolError, match=r"new needs protocol 1\.3 .* old speaks 1\.0\. Upgrade old"):
        check_protocol("new", Version(1, 3), "old", Version(1, 0))


def test_another_major_version_is_refused_with_the_remedy():
    with pytest.raises(ProtocolError, match="Upgrade client"):
        check_protocol("client", Version(PROTOCOL.major - 1, 9))
    with pytest.raises(ProtocolError, match="Upgrade net-wire"):
        check_protocol("client", Version(PROTOCOL.major + 1, 0))


def test_options_select_fields():
    plain = {
        "feats",
        "delivered",
        "newest_cap",
        "last_cap",
        "aoi_s",
        "queue_len",
        "sinr_db",
        "tag_delivered",
        "fault",
    }
    assert select(OUTPUTS).keys() == plain
    assert select(OUTPUTS, messages=True).keys() == plain | {"msg_cap", "msg_delay_s"}
    assert "dl_msg_cap" not in select(OUTPUTS, downlink=True)
    assert select(OUTPUTS, downlink=True, messages=True, site=True).keys() == OUTPUTS.keys()


def test_shapes_follow_the_sizes():
    assert INPUTS["poses"].shapes(5, 16) == [(5, 2), (5, 3)]
    assert INPUTS["reset"].shapes(5, 16) == [()]
    assert OUTPUTS["dl_msg_delay_s"].shapes(5, 16) == [(5, 16)]


def test_no_field_is_newer_than_the_protocol():
    assert max(field.since for field in [*INPUTS.values(), *OUTPUTS.values()]) <= PROTOCOL


def test_importing_needs_no_framework():
    script = "import sys, net_wire; sys.exit(bool({'torch', 'jax'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
