"""What `tpo network` and `tpo calibrate` answer, and how they refuse bad input."""

import json
from pathlib import Path

import pytest
from running import Json, call

MIB = 1 << 20
ETHERNET = "--op all-reduce --ranks 7 --nodes 7 --link 2.5Gbit/s"
DISPATCH = "--op dispatch --ranks 16 --nodes 2 --tokens 4096 --hidden 7168 --experts 256 --top-k 8"


def answer(*arguments: object) -> str:
    result = call("tpo", *arguments)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def network(flags: str, *more: object) -> Json:
    return json.loads(answer("network", *flags.split(), *more, "--json"))


def refusal(*arguments: object) -> str:
    result = call("tpo", *arguments)
    assert (result.returncode, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    return line


def write_log(path: Path, nodes: int = 1, gb_per_s: float = 100, gpu: str = "NVIDIA H200") -> Path:
    """An all-gather on 8 ranks that takes 50 us, and its size at this algorithm bandwidth."""
    lines = ["# Collective test starting: all_gather_perf"]
    lines += [f"# Rank {i} Pid 1 on node{i * nodes // 8} device 0 [0x1b] {gpu}" for i in range(8)]
    for size in (MIB << shift for shift in range(0, 12, 2)):
        micros = 50 + size / gb_per_s / 1e3
        half = f"{micros:.1f} {size / micros / 1e3:.2f} {size / micros / 1e3 * 7 / 8:.2f} 0"
        lines.append(f"{size} {size // 32} float none -1 {half} {half}")
    path.write_text("\n".join(lines))
    return path


def test_seven_nodes_fill_their_ethernet() -> None:
    report = network(ETHERNET, "--measured-algbw", "1.4Gbit/s")
    assert report["verdict"] == "at-link-limit"
    assert report["expected_algbw_gb_per_s"] * 8 == pytest.approx(1.37, abs=0.005)
    assert report["measured_busbw_gb_per_s"] * 8 == pytest.approx(2.4)
    assert report["inter_node_bytes_per_rank"] == pytest.approx(256 * MIB * 12 / 7)
    assert report["intra_node_bytes_per_rank"] == 0

    text = answer("network", *ETHERNET.split(), "--measured-algbw", "1.4Gbit/s")
    assert text.startswith("The link is full")
    assert "assumes that the figure is the algorithm bandwidth" in text
    assert "Accumulate gradients" in text


def test_the_same_figure_as_bus_bandwidth_leaves_room() -> None:
    report = network(ETHERNET, "--measured-busbw", "1.4Gbit/s")
    assert report["verdict"] == "below-link-limit"
    assert "iperf3" in report["causes"][0]["check"]


def test_a_ring_fills_the_link_where_a_tree_would_send_less() -> None:
    flags = "--op all-reduce --ranks 16 --nodes 2 --link 25Gbit/s --measured-busbw 23.5Gbit/s"
    text = answer("network", *flags.split())
    assert text.startswith(
        "The link is full: the measurement is 100% of what the network allows (ring)"
    )
    assert "A ring fills the link" in text
    assert "No NCCL setting" not in text
    assert network(flags)["remedies"][0]["traffic_share"] == pytest.approx(8 / 15)


@pytest.mark.parametrize("cluster", ["a100-sxm", "h100-sxm", "b200"])
@pytest.mark.parametrize("size", ["1MiB", "256MiB"])
@pytest.mark.parametrize("op", ["all-reduce", "all-to-all"])
def test_the_expected_figure_is_no_fault(cluster: str, size: str, op: str) -> None:
    flags = f"--op {op} --ranks 8 --nodes 1 --cluster {cluster} --bytes {size}"
    report = network(flags, "--measured-algbw", f"{network(flags)['expected_algbw_gb_per_s']}GB/s")
    assert "points to no fault" in report["notes"][0]
    causes = [cause["cause"] for cause in report["causes"]]
    assert causes == (["The message is too small to fill the link"] if size == "1MiB" else [])


def test_nvlink_carries_up_to_its_line_rate() -> None:
    flags = "--op all-gather --ranks 8 --nodes 1 --measured-busbw"
    assert network(flags, "390GB/s")["verdict"] == "at-link-limit"
    assert network(flags, "460GB/s")["verdict"] == "above-link-limit"


def test_a_verdict_states_the_nics_that_it_assumes() -> None:
    flags = "--op all-gather --ranks 16 --nodes 2 --link 100Gbit/s --measured-busbw 92Gbit/s"
    verdict, causes, *_ = answer("network", *flags.split()).split("\n\n")
    assert "8 x InfiniBand a node" in verdict
    assert "--nics, --transport" in verdict
    assert "1. A node has one NIC, not the 8 assumed" in causes
    assert network(flags, "--nics", 1)["verdict"] == "at-link-limit"


@pytest.mark.parametrize("flag", ["--link", "--nics", "--transport", "--nodes", "--cluster"])
def test_an_empty_value_is_refused(flag: str) -> None:
    assert f"{flag} is empty" in refusal("network", "--op", "all-reduce", "--ranks", 16, flag, "")


def test_flags_describe_the_network() -> None:
    def rate(flags: str) -> float:
        return network("--op all-to-all --ranks 16 --bytes 1TB " + flags)["expected_algbw_gb_per_s"]

    plain = rate("--link 10Gbps")
    assert plain == pytest.approx(1.25 * 1448 / 1538 / 4, rel=1e-3)
    assert rate("--link 10Gbps --overlay-bytes 50") == pytest.approx(plain * 1398 / 1448, rel=1e-3)
    assert rate("--link 10Gbps --nics 2") == pytest.approx(2 * plain, rel=1e-3)
    assert rate("--link 10Gbps --groups-per-node 2") == pytest.approx(plain / 2, rel=1e-3)
    assert rate("--link 10Gbps --mtu 9000") > plain
    assert rate("--link 200Gbps") == pytest.approx(rate("") / 2, rel=1e-3)
    assert rate("--transport tcp") == pytest.approx(40 * plain, rel=1e-3)


def test_dispatch_prints_both_conventions() -> None:
    rows = [" ".join(line.split()) for line in answer("network", *DISPATCH.split()).splitlines()]
    assert "over the wire 335 MB 58.5 MB" in rows
    assert "by DeepEP's convention, local copies too 383 MB 117 MB" in rows


def test_dispatch_in_fp8_and_with_a_node_limit() -> None:
    key = "inter_node_bytes_per_rank"
    assert network(DISPATCH, "--dtype", "fp8")[key] == pytest.approx(
        network(DISPATCH)[key] * 7392 / 14336
    )
    assert network(DISPATCH, "--node-limit", 1)[key] == pytest.approx(4096 * 7168)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--op all-reduce --ranks 7 --nodes 2", "7 ranks cannot be divided evenly over 2 nodes"),
        ("--op all-reduce --ranks 2 --link 2.5", "'2.5', which has no unit that tells bits"),
        ("--op all-reduce --ranks 2 --measured-algbw 1.4", "--measured-algbw cannot be '1.4'"),
        ("--op all-reduce --ranks 1", "--ranks cannot be '1'"),
        ("--op all-reduce --ranks 2 --top-k 2", "--top-k is only for dispatch and combine"),
        ("--op broadcast --ranks 2", "--op cannot be 'broadcast'; use one of all-reduce"),
        ("--op dispatch --ranks 2", "--tokens is missing"),
        ("--ranks 2", "--op is missing"),
        ("--op all-reduce --ranks 7 --link 2.5Gbit/s", "they are on with --ranks 7 --nodes N"),
        ("--op all-reduce --ranks 8 --nodes 1 --mtu 9000", "--mtu is about the network between"),
    ],
)
def test_network_refuses(flags: str, message: str) -> None:
    assert message in refusal("network", *flags.split())


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_calibrated_profile_predicts_other_sizes(tmp_path: Path, nodes: int) -> None:
    profile = tmp_path / "fitted.yaml"
    log = write_log(tmp_path / "log", nodes)
    report = json.loads(answer("calibrate", log, "-o", profile, "--json"))
    assert report["base"] == "h200"
    (test,) = report["tests"]
    assert (test["op"], test["ranks"], test["nodes"]) == ("all-gather", 8, nodes)
    assert test["peak_algbw_gb_per_s"] == pytest.approx(100, rel=0.01)
    assert test["peak_busbw_gb_per_s"] == pytest.approx(87.5, rel=0.01)

    flags = f"--op all-gather --ranks 8 --nodes {nodes} --bytes 100MB"
    assert network(flags, "--cluster", profile)["expected_us"] == pytest.approx(1050, rel=0.03)


def test_a_base_file_keeps_its_other_keys(tmp_path: Path) -> None:
    base, profile = tmp_path / "base.yaml", tmp_path / "fitted.yaml"
    base.write_text("version: 1\nbase: b200\ngemm:\n  tiles:\n  - [64, 64, 0.5]\nlink_scale: 2\n")
    text = answer("calibrate", write_log(tmp_path / "log"), "--cluster", base, "-o", profile)
    assert "measured       fit" in text
    assert "base: b200\ngemm: {tiles: [[64, 64, 0.5]]}\n" in profile.read_text()
    assert "link_scale" not in profile.read_text()


def test_a_log_is_diagnosed_with_what_nccl_printed(tmp_path: Path) -> None:
    log = write_log(tmp_path / "log", nodes=2, gb_per_s=1.3)
    info = "node0:1:1 [0] NCCL INFO "
    notes = f"{info}NET/Socket : Using [0]eno1:10.0.0.1<0>\n{info}Using network Socket\n"
    log.write_text(notes + log.read_text())
    report = network("--log", log)
    assert report["verdict"] == "below-link-limit"
    assert report["causes"][0]["cause"] == "Sockets in place of RDMA (the log shows it)"
    assert "ethtool eno1" in report["causes"][1]["check"]
    assert network("--link 10Gbit/s --log", log)["verdict"] == "at-link-limit"


def test_a_log_over_sockets_gives_a_tcp_profile(tmp_path: Path) -> None:
    profile = tmp_path / "fitted.yaml"
    # A ring sends 7/8 of the size, and TCP delivers 1,448 bytes of 1,538.
    log = write_log(tmp_path / "log", nodes=8, gb_per_s=10 / 8 * 1448 / 1538 * 8 / 7)
    assert "only 2.37% of what NICs of 400 Gbit/s" in answer("calibrate", log)

    log.write_text("node0:1:1 [0] NCCL INFO Using network Socket\n" + log.read_text())
    assert "NCCL used sockets" in answer("calibrate", log, "-o", profile)
    assert "kind: tcp\n  line_rate: 10Gbit/s\n  nics_per_node: 1\n" in profile.read_text()
    answer("calibrate", log, "--link", "100Gbit/s", "-o", profile)
    assert "kind: tcp\n  line_rate: 100Gbit/s\n  nics_per_node: 1\n" in profile.read_text()
    assert "correct it with --transport" in answer("calibrate", log, "--transport", "roce")
    assert "show a line rate of 10.0 Gbit/s" in refusal("calibrate", log, "--link", "1Gbit/s")


def test_mixed_gpus_need_a_base(tmp_path: Path) -> None:
    log = write_log(tmp_path / "log")
    log.write_text(log.read_text().replace("H200", "L20", 1))
    mix = "ranks mix NVIDIA L20 and NVIDIA H200"
    assert mix in refusal("calibrate", log)
    assert mix in answer("calibrate", log, "--cluster", "l20")
    assert mix in answer("network", "--log", log)


def test_calibrate_refuses_and_keeps_the_output(tmp_path: Path) -> None:
    profile = tmp_path / "fitted.yaml"
    profile.write_text("before")
    log = write_log(tmp_path / "log")
    cases: list[tuple[list[object], str]] = [
        ([log, write_log(tmp_path / "other", gpu="NVIDIA L20")], "different machines"),
        ([log, write_log(tmp_path / "slow", gb_per_s=10)], "different machines or settings"),
        ([log, "--op", "all-reduce"], "--op is all-reduce, but"),
        ([log, "--ranks", 4], "--ranks is 4, but"),
        ([profile], "has no nccl-tests table"),
        ([tmp_path / "missing"], "No such file"),
        ([tmp_path], "Is a directory"),
        ([], "no log was given"),
    ]
    for arguments, message in cases:
        assert message in refusal("calibrate", *arguments, "-o", profile)
    assert profile.read_text() == "before"
    assert "would overwrite" in refusal("calibrate", log, "-o", log)
