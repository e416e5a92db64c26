"""Plans for the links that a group has found, and the serial schedule that they hold."""

import json

import pytest
from running import call, message_of, report_of

LAYER = ["compile", "qwen3-32b", "--tp=8", "--layers=1", "--max-tokens=4096", "--json"]
SLOW = """version: 1
base: h100-sxm
peer_copy: {available: false}
collectives:
  all_gather: {8: [[65536, 300], [67108864, 48000]]}
  reduce_scatter: {8: [[65536, 300], [67108864, 48000]]}
"""


def compiled(folder, *flags):
    path = folder / "plan.json"
    return report_of(call("tpo", *LAYER, *flags, f"-o={path}")), json.loads(path.read_text())


@pytest.mark.parametrize(
    ("flags", "cluster"),
    [
        (["--links=nvlink,8-per-node"], "h100-sxm"),
        (["--gpu=NVIDIA H100 NVL", "--links=pcie"], "h100-pcie"),
        (["--gpu=NVIDIA H100 NVL", "--links=nvlink"], "h100-pcie+nvlink"),
        (["--gpu=NVIDIA GB200", "--links=nvlink,nccl,4-per-node"], "gb200+nccl"),
    ],
)
def test_only_links_that_differ_change_the_profile(flags, cluster, tmp_path):
    assert compiled(tmp_path, "--strategy=serial", *flags)[1]["cluster"] == cluster


def test_pcie_and_smaller_nodes_are_slower(tmp_path):
    def micros(links):
        return compiled(tmp_path, "--strategy=serial", f"--links={links}")[0]["predicted_us"]

    assert micros("pcie") > 2 * micros("nvlink")
    assert micros("nccl,4-per-node") > 1.2 * micros("nccl")


def test_a_profile_from_a_file_takes_the_links_too(tmp_path):
    (profile := tmp_path / "own.yaml").write_text("version: 1\nbase: h100-sxm\n")
    for links in ("--links=pcie,nccl", "--links=nvlink,nccl,4-per-node"):
        own, built_in = (
            compiled(tmp_path, "--strategy=serial", links, f"--cluster={name}")[0]["predicted_us"]
            for name in (profile, "h100-sxm")
        )
        assert own == built_in


def test_no_send_beats_a_measured_nccl(tmp_path):
    (profile := tmp_path / "slow.yaml").write_text(SLOW)
    serial, chunked = (
        compiled(tmp_path, f"--strategy={name}", f"--cluster={profile}")[0]["predicted_us"]
        for name in ("serial", "chunked")
    )
    assert chunked > 0.9 * serial


def test_attention_that_is_not_packed_is_priced_so(tmp_path):
    def micros(*flags):
        return compiled(tmp_path, "--strategy=serial", *flags)[0]["predicted_us"]

    def loss(*flags):
        return micros(*flags, "--mode=train", "--links=staged") - micros(*flags, "--mode=train")

    assert loss() > 0
    assert loss("--deterministic") == pytest.approx(loss())
    # There a deterministic gradient is staged in any case.
    assert loss("--cluster=a100-sxm", "--deterministic") < 0.9 * loss("--cluster=a100-sxm")


def test_over_nccl_nothing_is_fused_and_the_serial_schedule_is_held(tmp_path):
    _, plan = compiled(tmp_path, "--links=nccl", "--strategy=fused")
    assert plan["is_strategy_forced"]
    region = plan["functions"][-1]
    assert "fused" not in {variant["strategy"] for variant in region["variants"]}
    (serial,) = region["serial_variants"]
    assert (serial["strategy"], serial["max_tokens"]) == ("serial", 4096)


def test_an_unknown_link_is_refused(tmp_path):
    result = call("tpo", *LAYER, "--links=pcie,ib", f"-o={tmp_path}/plan.json")
    assert message_of(result).startswith(
        "--links cannot hold 'ib'; use nvlink, pcie, nccl, staged or N-per"
    )
