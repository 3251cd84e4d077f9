"""What `Trace.load` reads from each format, and what it refuses. All samples are made up."""

import json
import random
from dataclasses import replace

import numpy as np
import pytest

from net_core import NRConfig, Trace, config_from_dict, config_to_dict, load_config, save_config
from net_core._config.logs.files import MAX_FILE_BYTES
from net_core._tools.cli import main

LOST = np.inf
HEADER = "PING 192.0.2.1 (192.0.2.1) 56(84) bytes of data."
SUMMARY = """
--- 192.0.2.1 ping statistics ---
7 packets transmitted, 3 received, +1 duplicates, 57.1429% packet loss, time 6008ms
rtt min/avg/max/mdev = 10.000/843.667/2500.000/1171.2 ms, pipe 3
"""


def reply(sequence, ms, stamp=None):
    prefix = "" if stamp is None else f"[{1.7e9 + stamp:.6f}] "
    return f"{prefix}64 bytes from 192.0.2.1: icmp_seq={sequence} ttl=64 time={ms} ms"


def lines(*rows):
    return "\n".join(rows) + "\n"


@pytest.fixture
def load(tmp_path):
    def read(*contents, **options):
        paths = [tmp_path / f"log{index}" for index in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return Trace.load(*paths, **options)

    return read


def assert_is(trace, interval_s, **series):
    expected = Trace(interval_s=interval_s, **series)
    for name in ("interval_s", "delay_ms", "rate_mbps", "dl_rate_mbps"):
        if getattr(expected, name) is None:
            assert getattr(trace, name) is None
        else:
            np.testing.assert_allclose(getattr(trace, name), getattr(expected, name), rtol=1e-4, strict=True)


# Each has a loss, replies of 10 ms and 2,500 ms, a loss, a reply of 21 ms, and a loss.
LINUX = lines(
    HEADER,
    "From 192.0.2.9 icmp_seq=1 Destination Host Unreachable",
    reply(2, "10.0"),
    "no answer yet for icmp_seq=3",
    "no answer yet for icmp_seq=4",
    "ping: sendmsg: Network is unreachable",
    reply(5, "21.0"),
    reply(5, "33.0") + " (DUP!)",
    reply(3, 2500),
    "no answer yet for icmp_seq=6",
    "^C" + SUMMARY,
)
WINDOWS = """
Pinging 192.0.2.1 with 32 bytes of data:
Request timed out.
Reply from 192.0.2.1: bytes=32 time=10ms TTL=64
Reply from 192.0.2.1: bytes=32 time=2500ms TTL=64
Reply from 192.0.2.9: Destination host unreachable.
Reply from 192.0.2.1: bytes=32 time=21ms TTL=64
General failure.

Ping statistics for 192.0.2.1:
    Packets: Sent = 6, Received = 4, Lost = 2 (33% loss),
Approximate round trip times in milli-seconds:
    Minimum = 10ms, Maximum = 2500ms, Average = 843ms
Control-C
""".replace("\n", "\r\n")
PINGS = {
    "Linux": LINUX,
    "no header or summary": lines(reply(2, 10), reply(3, 2500), reply(5, 21)),
    "cut off in a line": lines(HEADER, reply(2, 10), reply(3, 2500), reply(5, 21)) + reply(6, 999)[:-4],
    "decimal commas": LINUX.replace("time=10.0", "Zeit=10,0"),
    "a wrap": lines(reply(65534, 10), reply(1, 21), reply(65535, 2500)),
    "a wrap at the first line": lines(reply(0, 2500), reply(65535, 10), reply(2, 21)),
    "an unmarked duplicate": lines(reply(2, 10), reply(3, 2500), reply(5, 21), reply(3, 2600)),
    "BusyBox": LINUX.replace(": icmp_seq", ": seq"),
    "IPv6": LINUX.replace("192.0.2.1:", "gw (2001:db8::10:20:30):"),
    "macOS": lines(
        "PING 192.0.2.1 (192.0.2.1): 56 data bytes",
        "Request timeout for icmp_seq 0",
        reply(1, "10.000"),
        "Request timeout for icmp_seq 2",
        "92 bytes from 192.0.2.9: Destination Host Unreachable",
        "Vr HL TOS  Len   ID Flg  off TTL Pro  cks      Src      Dst",
        " 4  5  00 5400 1c2d   0 0000  3f  01 9a1b 192.0.2.7  192.0.2.1",
        reply(4, "21.000"),
        reply(2, "2500.000"),
        "round-trip min/avg/max/stddev = 10.000/843.667/2500.000/1171.2 ms",
    ),
    "Windows": WINDOWS,
    "PowerShell's UTF-16": WINDOWS.encode("utf-16"),
    "Windows with IPv6": WINDOWS.replace("192.0.2.1: bytes=32", "2001:db8::1:").replace(" TTL=64", ""),
    "Windows with Ctrl+Break": WINDOWS.replace(
        "Reply from 192.0.2.9", WINDOWS.partition("failure.")[2] + "Reply from 192.0.2.9"
    ),
    "German Windows": lines(
        "Antwort von 192.0.2.1: Bytes=32 Zeit=10ms TTL=64",
        "Antwort von 192.0.2.1: Bytes=32 Zeit=2500ms TTL=64",
        "Zeitüberschreitung der Anforderung.",
        "Antwort von 192.0.2.1: Bytes=32 Zeit=21ms TTL=64",
    ).encode("cp850"),
}


@pytest.mark.parametrize("name", PINGS)
def test_a_ping_log_runs_from_its_first_reply_to_its_last_with_halved_delays(load, name):
    assert_is(load(PINGS[name]), 1, delay_ms=[5, 1250, LOST, 10.5])


def test_the_caller_sets_the_interval_and_keeps_whole_round_trips(load):
    assert_is(load(LINUX, interval_s=0.2, halve=False), 0.2, delay_ms=[10, 2500, LOST, 21])


def test_windows_gives_under_a_millisecond_as_half_of_one(load):
    assert_is(load("Reply from 192.0.2.1: bytes=32 time<1ms TTL=64"), 1, delay_ms=0.25)


def test_several_wraps_and_an_outage_longer_than_one(load):
    waits = [f"no answer yet for icmp_seq={probe % 2**16}" for probe in range(10_000, 150_000, 10_000)]
    delay_ms = load(lines(reply(1, 8), *waits, reply(150_000 % 2**16, 6))).delay_ms
    assert len(delay_ms) == 150_000 and delay_ms[np.isfinite(delay_ms)].tolist() == [4, 3]


def test_timestamps_tell_when_each_probe_left(load):
    log = lines(
        f"[1700000000.0] {HEADER}",
        reply(1, 10, 0.01),
        "[1700000000.4] no answer yet for icmp_seq=2",
        reply(3, 20, 0.42),
        reply(2, 300, 0.5),
        reply(6, 40, 1.64),
        reply(7, 40, 1.84),
    )
    delay_ms = [5, 150, 10, LOST, LOST, 20, 20]
    assert_is(load(log), [0.2, 0.2, 0.2, 0.5, 0.5, 0.2, 0.2], delay_ms=delay_ms)
    assert_is(load(log, interval_s=3), 3, delay_ms=delay_ms)


@pytest.mark.parametrize(
    "stamps",
    [
        ("23:59:59.010000", "23:59:59.510000", "00:00:00.010000"),
        ("Nov 28 12:59:59", "Nov 28 12:59:59", "Nov 28 01:00:00"),
        ("1700000000.25", "1700000000.75", "1700000001.25"),
        ("[1700000000.9]", "[1700000000.8]", "[1700000001.9]"),
    ],
    ids=["past midnight", "whole seconds", "bare", "jittery"],
)
def test_other_timestamps(load, stamps):
    log = lines(*(f"{stamp} {reply(probe, 10)}" for probe, stamp in enumerate(stamps)))
    assert_is(load(log), 0.5, delay_ms=[5, 5, 5])


def test_a_windows_timeout_lasts_as_long_as_its_timestamps_say(load):
    good = "Reply from 192.0.2.1: bytes=32 time=8ms TTL=64"
    rows = zip((1, 2, 7, 8, 9), (good, good, "Request timed out.", good, good), strict=True)
    log = lines(*(f"11/28/2024 5:02:0{second} PM - {text}" for second, text in rows))
    assert_is(load(log), [1, 1, 5, 1, 1], delay_ms=[4, 4, LOST, 4, 4])


CSV = "time_s,delay_ms\n0,12.5\n0.5,1204.25\n1,\n2,14\n"
TABLES = {
    "plain": CSV,
    "Excel's UTF-8": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "Excel's Unicode text": CSV.replace(",", "\t").encode("utf-16"),
    "semicolons": "sep=;\nTime (s);Latency [ms];\n0;12,5;\n0,5;1.204,25;\n1;;\n;;\n2;14;\n",
    "titles": 'Latency log,,\nPING (hall),limit=50ms,\nRuns,1,\n\nplace,delay,t\n,ms,s\n"a\nb",12.5,0\n'
    'ping,"1,204.25",0.5\n# a note\nb,#N/A,1\nb,14,2\n',
    "units in cells": "time,delay\n0 s,12.5 ms\n500 ms,1.20425 s\n1 s,timeout\n2 s,14000 µs\n",
    "other units": "elapsedMs,delay (µs)\n0,12500\n500,1 204 250\n1000,NaN\n2000,1.4e4\n",
    "round trips": "seq,timestamp,RTT (ms)\n0,1699999999500,\n1,1700000000000,25\n2,1700000000500,2408.5\n"
    "3,1700000001000,lost\n4,1700000002000,28\n",
    "ISO dates": "time,delay_ms\n2024-10-27T02:59:59.5+02:00,12.5\n2024-10-27T02:00:00+01:00,1204.25\n"
    "2024-10-27T01:00:00.5Z,\n2024-10-27 01:00:01.5Z,14\n",
    "local dates": "Date,Time,Delay ms\n1/2/24,11:59:59 PM,12.5\n1/2/24,11:59:59 PM,1204.25\n"
    "2/2/24,12:00:00 AM,\n2/2/24,12:00:01 AM,14\n",
    "Excel's minutes": "time,delay_ms\n59:59.5,12.5\n00:00.0,1204.25\n00:00.5,\n00:01.5,14\n",
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table_reads_as_spreadsheets_save_it(load, name):
    trace = load(TABLES[name])
    assert_is(replace(trace, interval_s=1), 1, delay_ms=[12.5, 1204.25, LOST, 14])
    np.testing.assert_allclose(trace.interval_s, [0.5, 0.5, 1, 0.75 if name == "local dates" else 0.5], 1e-5)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("time,delay\n0,1.5\n250,2\n", {"time_unit": "ms", "delay_unit": "s"}),
        ("0,1500\n0.25,2000\n", {"time_unit": "s", "delay_unit": "ms"}),
        ("1500\n2000\n", {"interval_s": 0.25, "delay_unit": "ms"}),
        ("Zeit (s);Laufzeit (s)\n0;1,5\n0,25;2\n", {"time_column": "Zeit", "delay_column": "Laufzeit (s)"}),
        (
            "seq,rtt_ms,owd_ms\n1,1500,0\n2,2000,0\n",
            {"delay_column": "rtt_ms", "halve": False, "interval_s": 0.25},
        ),
        ('time_ms,delay_ms\n0,"1,500"\n250,"2,000"\n', {"decimal": "."}),
        ("date,delay_ms\n45624.5,1500\n45624.5000028935185,2000\n", {"time_unit": "days"}),
    ],
)
def test_the_caller_says_what_a_table_does_not(load, text, options):
    assert_is(load(text, **options), 0.25, delay_ms=[1500, 2000])


def iperf3(*rates_mbps, protocol="TCP", server=False, omitted=0):
    """Half-second intervals. Each rate is a list of (sender, Mbit/s), one for each stream."""
    intervals = []
    for index, streams in enumerate(rates_mbps):
        times = {"start": index / 2, "end": index / 2 + 0.5, "seconds": 0.5, "omitted": index < omitted}
        rows = [times | {"bits_per_second": rate * 1e6, "sender": sender} for sender, rate in streams]
        intervals.append({"streams": rows, "sum": rows[0]})
    start = {"accepted_connection" if server else "connecting_to": {}, "test_start": {"protocol": protocol}}
    return {"start": start, "intervals": intervals, "end": {}}


def test_iperf3_sums_its_streams_and_may_be_interrupted(load):
    report = iperf3([(True, 99)], [(True, 3), (True, 4)], [(True, 0)], [(True, 5)], [(True, 9e5)], omitted=1)
    report["intervals"][-1]["sum"]["end"] = 2.00005
    text = json.dumps(report | {"error": "interrupt - the client has terminated"}, indent="\t")
    events = [("start", report["start"]), *(("interval", x) for x in report["intervals"]), ("end", {})]
    stream = lines(*(json.dumps({"event": event, "data": data}) for event, data in events))
    for form in (text, f"warning: a small buffer\n{text}\niperf3: interrupt", stream):
        assert_is(load(form), 0.5, rate_mbps=[7, 0, 5])


@pytest.mark.parametrize("server", [False, True])
def test_iperf3_in_both_directions_has_the_client_as_the_robot(load, server):
    report = iperf3([(server, 40), (not server, 4)], server=server)
    assert_is(load(json.dumps(report)), 0.5, rate_mbps=4, dl_rate_mbps=40)


def test_a_mahimahi_line_is_one_packet_in_the_millisecond_before_it(load):
    assert_is(load("1\n"), 0.001, rate_mbps=12)
    assert_is(load("0\n1\n1\n4\n5\n8\n"), np.array([1, 2, 2, 2, 1]) / 1000, rate_mbps=[24, 0, 12, 0, 24])


def test_files_begin_together_and_the_shorter_loop(load):
    up = json.dumps(iperf3([(True, 1)], [(True, 2)], [(True, 3)]))
    trace = load(lines(reply(1, 10), reply(2, 20)), up, "1\n", interval_s=1.25)
    series = {"delay_ms": [5, 5, 5, 10, 10, 10], "rate_mbps": [1, 2, 3, 3, 1, 2], "dl_rate_mbps": 12}
    assert_is(trace, [0.5, 0.5, 0.25, 0.25, 0.5, 0.5], **series)


TEST = json.dumps(iperf3([(True, 1)]), indent=1)
REFUSED = [
    (" \n", "line 1: the file is empty"),
    (b"PK\x03\x04\x14\0\0\0", "line 1: it is not text"),
    ("\nhello\n", "line 2: 'hello' begins no ping log"),
    ("delay_ms" + "\n1" * 2_100_000, "line 2097153: the trace grows past"),
    ("x" * 5000, "line 1: it has over 4,096 characters"),
    (lines(HEADER, "no answer yet for icmp_seq=1"), "line 2: .* without one reply"),
    (
        lines(reply(1, 1), reply(2, 4294951.724)),
        "line 2: .*'4294951.724 ms' is impossible.* clock was set back",
    ),
    (lines(reply(1, 1), reply(2, -3)), "line 2: the delay '-3 ms' is impossible"),
    (LINUX + LINUX, "line 16: a second run"),
    (WINDOWS + WINDOWS, "line 16: a second run"),
    (lines(*(reply(n, 1) for n in (1, 2, 3, 1, 2))), "line 4: the sequence number falls from 3 to 1"),
    (lines(reply(1, 1), reply(40_000, 1)), "line 2: the sequence number falls"),
    (lines(*(reply(n * 30_000 % 2**16, 1) for n in range(99))), "line 71: the trace grows past 2,097,152"),
    (lines(*["8 bytes from 192.0.2.1: icmp_seq=1 ttl=64"] * 2), "line 1: .* has no time"),
    (WINDOWS.replace("unreachable.", "unr"), "line 6: .* neither a reply nor a failure"),
    (lines(reply(1, 1, 60), reply(2, 1, 61), reply(3, 1, 2)), "line 3: time runs backward by 59 s"),
    (lines(*(reply(n, 1, t) for n, t in enumerate((0, 1, 2, 9002)))), "line 4: time jumps by 9000 s"),
    (lines(reply(1, 1, 0), reply(2, 1)), "line 2: this reply has no timestamp"),
    ("time_s,delay_ms\n", "line 1: no delay follows"),
    ("time_s,delay_ms\n0,\n1,\n", "line 3: .* without one delay"),
    ("time_s,delay\n0,5\n", "line 2: the delay 5 has no unit.* delay_unit"),
    ("time_s,delay (µs)\n0,5\n".encode("cp1252"), "line 2: the delay 5 has no unit.* not in UTF-8"),
    ("time,delay_ms\n0,5\n", "line 2: the time 0 has no unit.* time_unit"),
    ("time_s,rtt_ms,delay_ms\n0,5,5\n", "line 1: which of .* is the delay. Pass delay_column"),
    ("Zeit,delay_ms\n0,5\n", "line 1: which of .* is the time. Pass time_column, or interval_s"),
    ("0,5\n1,6\n", "line 1: there is no header"),
    ("delay_ms\n5\n\n6\n", "line 3: it is empty, which may or may not be a loss"),
    ('time_s,delay_ms\n0,5\n1,"1,204"\n', "line 3: .* decimals or thousands. Pass decimal"),
    ("time_s;delay_ms\n0;5,5\n1;6.5\n", "line 3: '6.5' has another decimal mark"),
    ("time_s,delay_ms\n0,5,5\n", "line 2: it has 3 cells"),
    (CSV.replace("12.5", "#VALUE!"), "line 2: the delay is '#VALUE!'"),
    (CSV.replace("0.5", "#REF!"), "line 3: the time is '#REF!'"),
    (CSV.replace("14", "4294951"), "line 5: the delay '4294951 ms' is impossible"),
    (CSV.replace("2,14", "0.7,14"), "line 5: time runs backward"),
    ('time_s,delay_ms,note\n0,5,\n1,6,"door\n2,7,\n', "line 3: its quotes do not pair up"),
    (CSV + "Total,1230\n", "line 6: the time is 'Total'"),
    ("time,delay_ms\n1/2/24 17:02,5\n", "line 2: .* a time with seconds"),
    (TEST[:-30], r"line \d\d: the JSON is damaged or cut off"),
    (lines(TEST, TEST), f"line {TEST.count(chr(10)) + 2}: a second test"),
    ('{\n"intervals": [],\n"error": "unable to connect"}', "line 3: iperf3 failed: 'unable to connect'"),
    ('{"intervals": [1]}', "line 1: this is not the JSON"),
    (TEST.replace("TCP", "UDP"), "line 10: a UDP sender logs what it offered"),
    (TEST.replace("1000000.0", "-1"), "line 10: .* impossible interval"),
    (TEST.replace("1000000.0", "0"), "line 10: .* before any data"),
    ("5\n\n7\n6\n", "line 4: 6 follows 7.* delay_unit"),
    ("5\n7.5\n", "line 2: '7.5' is no whole number"),
    ("0\n0\n", "line 2: .* lasts no time"),
    ("5\n1700000000\n", "line 2: .* past 2,097,152 ms"),
]


@pytest.mark.parametrize(("content", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_a_bad_file_is_refused_with_the_line_and_the_cause(load, content, message):
    with pytest.raises(ValueError, match=f"log0: {message}"):
        load(content)


@pytest.mark.parametrize(
    ("contents", "options", "message"),
    [
        ([LINUX], {"delay_unit": "s"}, "delay_unit would be ignored for this ping log"),
        (["1\n"], {"halve": True}, "halve would be ignored"),
        ([CSV], {"delay_unit": "s"}, "delay_unit is 's', but the column is named 'delay_ms'"),
        ([CSV], {"delay_column": "dealy_ms"}, "Did you mean 'delay_ms'"),
        ([CSV], {"interval_s": 0}, "interval_s is 0"),
        ([CSV, LINUX], {}, "2 series of delays"),
        ([LINUX, "1\n3\n"], {"interval_s": 3600}, "together the files make over"),
    ],
)
def test_options_and_files_that_do_not_fit_are_refused(load, contents, options, message):
    with pytest.raises(ValueError, match=message):
        load(*contents, **options)


def test_a_file_past_the_limit_is_refused(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(ValueError, match="over 67,108,864 bytes"):
        Trace.load(tmp_path / "huge")


@pytest.mark.filterwarnings("error")
def test_a_damaged_file_loads_or_names_a_line(load):
    rng, stamped = random.Random(0), lines(*(reply(n, 9, n / 2) for n in (1, 2, 4, 5)))
    samples = [
        x for x in (*PINGS.values(), *TABLES.values(), stamped, TEST, "1\n4\n9\n") if isinstance(x, str)
    ]
    for _ in range(500):
        text = rng.choice(samples)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text) + 1)
            text = text[:at] + rng.choice(["", *'\n",;.-:#{9e0 ']) + text[at + rng.choice([0, 1, 9, 60]) :]
        try:
            assert np.isfinite(load(text).delay_ms).any()
        except ValueError as error:
            assert "log0: line " in str(error), text


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"delay_ms": [1, -1]}, r"delay_ms\[1\] is -1"),
        ({"rate_mbps": [np.nan]}, r"rate_mbps\[0\] is nan"),
        ({"delay_ms": []}, "shape"),
        ({"delay_ms": "ping.log"}, "Trace.load reads a file"),
        ({"delay_ms": [1, 2], "interval_s": [1, 2, 3]}, "lengths"),
        ({"delay_ms": [1, 2], "interval_s": 2e6}, "30 days"),
    ],
)
def test_a_trace_checks_its_arrays(fields, message):
    with pytest.raises(ValueError, match=message):
        Trace(**fields)


def test_a_config_keeps_its_trace_in_dicts_and_files(tmp_path):
    delay_ms = np.array([5, np.nan, 7])
    config = NRConfig(trace=Trace(interval_s=0.02, delay_ms=delay_ms, rate_mbps=3))
    delay_ms[0] = 6
    save_config(tmp_path / "net.toml", config)
    as_json = json.loads(json.dumps(config_to_dict(config), default=np.ndarray.tolist))
    for same in (load_config(tmp_path / "net.toml"), config_from_dict(as_json)):
        assert same == config and hash(same) == hash(config) and same.trace.delay_ms.tolist() == [5, LOST, 7]
    assert config.trace != replace(config.trace, delay_ms=delay_ms) and config.for_level("L0") == NRConfig()


def test_only_a_toml_file_can_name_a_log(tmp_path):
    def from_toml(text):
        (tmp_path / "net.toml").write_text(text)
        return load_config(tmp_path / "net.toml").trace

    (log := tmp_path / "ping.log").write_text(LINUX)
    assert from_toml('trace = "ping.log"') == Trace.load(log) and from_toml('trace = "none"') is None
    table = '[trace]\nfile = "ping.log"\ninterval_s = 0.2\nrate_mbps = 8\n'
    assert from_toml(table) == replace(Trace.load(log, interval_s=0.2), rate_mbps=8)
    for text, message in (
        (table + "half = true", "Did you mean 'halve'"),
        ('trace = "gone"', "No such file"),
    ):
        with pytest.raises(ValueError, match=f"net.toml: .*{message}"):
            from_toml(text)
    for value in (str(log), {"file": str(log)}):
        with pytest.raises(ValueError, match=r"expected a Trace|no setting 'trace.file'"):
            config_from_dict({"trace": value})


def test_the_command_prints_and_plots(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, text in {"ping.log": LINUX, "up": "1\n1\n4\n", "a.csv": "time_s,delay\n0,5\n"}.items():
        (tmp_path / name).write_text(text)
    assert main(["trace", "ping.log", "up", "--no-halve"]) == 0
    printed = capsys.readouterr().out
    for part in (
        "ping.log: ping log, 4 samples in 4 s",
        "each probe lasts 1 s: --interval-s",
        "1 duplicate left out",
        "1 late reply",
        "p50 21 ms, p95 2500 ms",
        "Lost: 25% of the time",
        "mean 9 Mbit/s",
    ):
        assert part in printed
    assert (tmp_path / "trace.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(SystemExit, match="2"):
        main(["trace", "a.csv"])
    assert "a.csv: line 2: the delay 5 has no unit" in (error := capsys.readouterr().err)
    assert "pass --delay-unit" in error
