"""Checks the layers' arithmetic against transformers, so that the reference is not only our own."""

from pathlib import Path
from typing import Any

import pytest
from running import FAMILIES, TOLERANCE, Device, Json, compile_plan, tiny_config

np = pytest.importorskip("numpy", reason="comparing with PyTorch needs numpy")
torch = pytest.importorskip("torch", reason="comparing with PyTorch needs torch")
transformers = pytest.importorskip("transformers", reason="comparing with PyTorch needs it")


def load_layers(config: Json, weights: Path) -> Any:
    """The family's own model in f32, less its embedding and final norm, which tpo leaves out."""
    model = transformers.AutoModel.from_config(
        transformers.AutoConfig.for_model(**config), attn_implementation="eager"
    )
    model.norm = torch.nn.Identity()
    state = {
        file.stem.removeprefix("model.layers."): torch.from_numpy(np.load(file))
        for file in weights.iterdir()
    }
    model.layers.float().load_state_dict(state, strict=True)
    return model.eval()


def load_only_file(folder: Path) -> Any:
    (file,) = folder.iterdir()
    return torch.from_numpy(np.load(file))


@pytest.mark.parametrize("family", FAMILIES)
def test_layers_match_transformers(tmp_path: Path, device: Device, family: str) -> None:
    dtype = "f32" if device.name == "cpu" else "bf16"
    config = tiny_config(family)
    plan = compile_plan(tmp_path, config, tp=4, dtype=dtype)
    lengths = [7, 600, 1, 41]
    dump = tmp_path / "dump"
    device.expect_correct(plan, [[30], lengths], "--dump", dump)
    assert np.load(dump / "lengths.npy").tolist() == lengths

    model = load_layers(config, dump / "weights")
    inputs = load_only_file(dump / "inputs").split(lengths)
    outputs = load_only_file(dump / "outputs").split(lengths)
    for sequence, actual in zip(inputs, outputs, strict=True):
        with torch.no_grad():
            expected = model(inputs_embeds=sequence[None], use_cache=False).last_hidden_state[0]
        assert (actual - expected).norm() / expected.norm() <= TOLERANCE[dtype]
