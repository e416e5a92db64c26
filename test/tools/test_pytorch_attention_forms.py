"""Each form of attention and of rotary embedding, forward and backward, against PyTorch."""

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
from running import TOLERANCE, Device, compile_model

torch = pytest.importorskip("torch", reason="comparing with PyTorch needs torch")
transformers = pytest.importorskip("transformers", reason="comparing with PyTorch needs it")

from engine import Engine  # noqa: E402
from transformers.models.gptj.modeling_gptj import rotate_every_two  # noqa: E402
from transformers.models.phi.modeling_phi import PhiRotaryEmbedding, rotate_half  # noqa: E402

import tpo  # noqa: E402
from tpo._capi import ffi, library  # noqa: E402

HIDDEN, HEADS, KEY_HEADS, HEAD_DIM = 48, 4, 2, 32
# The first is longer than a block of queries and of keys, in the kernels and in the reference.
LENGTHS = [300, 1, 70]
#: Each kind as the dialect writes it, and as transformers does.
SCALINGS: dict[str, tuple[str, dict[str, float]]] = {
    "default": ("", {}),
    "linear": ("factor = 4.0", {"factor": 4.0}),
    "llama3": (
        "factor = 8.0, original_positions = 64, low_freq_factor = 1.0, high_freq_factor = 4.0",
        {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
        | {"original_max_position_embeddings": 64},
    ),
    "yarn": (
        "factor = 8.0, original_positions = 64, attention_factor = 1.5",
        {"factor": 8.0, "attention_factor": 1.5, "original_max_position_embeddings": 64},
    ),
}


@dataclass(frozen=True)
class Form:
    window: int = 0
    scale: float | None = None
    soft_cap: float = 0.0
    is_causal: bool = True
    rotary_dim: int = HEAD_DIM
    is_interleaved: bool = False
    scaling: str = "default"
    has_norm: bool = False

    def compile(self, folder: Path, dtype: str, mode: str) -> Path:
        rotary = f"head_dim = {HEAD_DIM} base = 1.0e4 rotary_dim = {self.rotary_dim}"
        rotary += " interleaved" * self.is_interleaved
        fields = SCALINGS[self.scaling][0]
        scaling = f"scaling #tpo.rotary_scaling<{self.scaling}, {fields}>" if fields else ""
        scores = f"head_dim = {HEAD_DIM} window = {self.window}"
        scores += f" scale = {self.scale}" if self.scale else ""
        scores += f" soft_cap = {self.soft_cap}" if self.soft_cap else ""
        scores += "" if self.is_causal else " {causal = false}"
        width, key_width = HEADS * HEAD_DIM, KEY_HEADS * HEAD_DIM
        norm = f"""%wn = tpo.parameter "norm" : tensor<{HEAD_DIM}x{dtype}>
          %qn = tpo.rms_norm %q, %wn epsilon = 1.0e-6 : !q, tensor<{HEAD_DIM}x{dtype}>"""
        graph = folder / "graph.mlir"
        graph.write_text(f"""
        !x = tensor<?x{HIDDEN}x{dtype}>
        !q = tensor<?x{width}x{dtype}>
        !k = tensor<?x{key_width}x{dtype}>
        !wq = tensor<{width}x{HIDDEN}x{dtype}>
        !wk = tensor<{key_width}x{HIDDEN}x{dtype}>
        !wo = tensor<{HIDDEN}x{width}x{dtype}>
        func.func @main(%x: !x {{tpo.name = "x"}}, %s: !tpo.sequences) -> (!x {{tpo.name = "y"}}) {{
          %wq = tpo.parameter "q" : !wq
          %wk = tpo.parameter "k" : !wk
          %wv = tpo.parameter "v" : !wk
          %wo = tpo.parameter "o" : !wo
          %q = tpo.linear %x, %wq : !x, !wq -> !q
          %k = tpo.linear %x, %wk : !x, !wk -> !k
          %v = tpo.linear %x, %wv : !x, !wk -> !k
          {norm * self.has_norm}
          %qr = tpo.rotary {"%qn" if self.has_norm else "%q"}, %s {rotary} : !q {scaling}
          %kr = tpo.rotary %k, %s {rotary} : !k {scaling}
          %heads = tpo.attention %qr, %kr, %v, %s {scores} : !q, !k
          %y = tpo.linear %heads, %wo : !q, !wo -> !x
          return %y : !x
        }}""")
        return compile_model(folder, graph, f"--tp 2 --max-tokens 512 --mode {mode}")

    def rotate(self, heads: Any) -> Any:
        """`heads` is [tokens, heads, head_dim], as in all that follows."""
        rope = {"rope_type": self.scaling, "rope_theta": 1e4, **SCALINGS[self.scaling][1]}
        config = transformers.PhiConfig(
            hidden_size=HEADS * HEAD_DIM,
            num_attention_heads=HEADS,
            max_position_embeddings=512,
            rope_parameters=rope | {"partial_rotary_factor": self.rotary_dim / HEAD_DIM},
        )
        angles = PhiRotaryEmbedding(config)(heads, torch.arange(len(heads))[None])
        cos, sin = (each[0, :, None] for each in angles)
        turned, kept = heads.split([self.rotary_dim, HEAD_DIM - self.rotary_dim], -1)
        if self.is_interleaved:
            cos, sin = (each.chunk(2, -1)[0].repeat_interleave(2, -1) for each in (cos, sin))
        others = rotate_every_two(turned[None])[0] if self.is_interleaved else rotate_half(turned)
        return torch.cat([turned * cos + others * sin, kept], -1)

    def attend(self, query: Any, key: Any, value: Any) -> Any:
        key, value = (each.repeat_interleave(HEADS // KEY_HEADS, 1) for each in (key, value))
        scores = torch.einsum("qhd,khd->hqk", query, key) * (self.scale or HEAD_DIM**-0.5)
        if self.soft_cap:
            scores = self.soft_cap * torch.tanh(scores / self.soft_cap)
        positions = torch.arange(len(query), device=query.device)
        distance = positions[:, None] - positions
        is_seen = distance.abs() < (self.window or len(query))
        if self.is_causal:
            is_seen &= distance >= 0
        weights = scores.masked_fill(~is_seen, -torch.inf).softmax(-1)
        return torch.einsum("hqk,khd->qhd", weights, value)

    def run(self, x: Any, state: dict[str, Any]) -> Any:
        results = []
        for sequence in x.split(LENGTHS):
            q, k, v = ((sequence @ state[name].T).unflatten(1, (-1, HEAD_DIM)) for name in "qkv")
            if self.has_norm:
                q = torch.nn.functional.rms_norm(q, [HEAD_DIM], state["norm"], 1e-6)
            results.append(self.attend(self.rotate(q), self.rotate(k), v).flatten(1))
        return torch.cat(results) @ state["o"].T

    def random_tensors(self) -> tuple[Any, dict[str, Any]]:
        """The input and the weights."""
        torch.manual_seed(0)
        heads = {"q": HEADS, "k": KEY_HEADS, "v": KEY_HEADS}
        state = {name: torch.randn(n * HEAD_DIM, HIDDEN) / HIDDEN**0.5 for name, n in heads.items()}
        state["o"] = torch.randn(HIDDEN, HEADS * HEAD_DIM) / HIDDEN**0.5
        if self.has_norm:
            state["norm"] = torch.rand(HEAD_DIM) + 0.5
        return torch.randn(sum(LENGTHS), HIDDEN), state


FORMS = {
    "scale": Form(scale=0.4),
    "soft_cap": Form(soft_cap=1.5),
    "non_causal": Form(is_causal=False),
    "everything": Form(window=40, scale=0.4, soft_cap=2.0, is_causal=False),
    "partial": Form(rotary_dim=16),
    "partial_linear": Form(rotary_dim=6, scaling="linear", has_norm=True),
    "partial_llama3": Form(rotary_dim=12, scaling="llama3"),
    "partial_yarn": Form(rotary_dim=16, scaling="yarn", has_norm=True),
    "interleaved": Form(is_interleaved=True, has_norm=True),
    "interleaved_partial_yarn": Form(rotary_dim=12, is_interleaved=True, scaling="yarn"),
}


def error_of(actual: Any, expected: Any) -> float:
    return float((actual - expected.detach()).norm() / expected.detach().norm())


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_trains_as_pytorch_does(tmp_path: Path, device: Device, form: Form) -> None:
    x, state = form.random_tensors()
    plan = form.compile(tmp_path, device.dtype, "train")
    y_gradient = torch.randn_like(x)
    with contextlib.closing(Engine(plan, device.name)) as engine:
        engine.load(state)
        outputs, calls = engine.forward(tpo.Batch(LENGTHS), {"x": x})
        gradients = engine.backward(calls, {"grad.y": y_gradient}) | engine.take_gradients(state)

    leaves = {name: tensor.requires_grad_() for name, tensor in (state | {"grad.x": x}).items()}
    y = form.run(x, state)
    y.backward(y_gradient)
    assert error_of(outputs["y"], y) <= TOLERANCE[device.dtype]
    for name, leaf in leaves.items():
        assert error_of(gradients[name], leaf.grad) <= TOLERANCE[device.dtype], name
    # The reference has arithmetic of its own.
    device.expect_correct(plan, [LENGTHS])


def test_a_callback_must_declare_each_feature(tmp_path: Path, device: Device) -> None:
    form, features = FORMS["everything"], {"scale", "soft_cap", "non_causal"}
    x, state = form.random_tensors()
    plan = form.compile(tmp_path, device.dtype, "infer")
    assert tpo.Plan.load(plan).attentions(1) == [
        tpo.AttentionInfo(2, 1, HEAD_DIM, window=40, scale=0.4, soft_cap=2.0, is_causal=False)
    ]

    def attend(call: tpo.Attention) -> None:
        told = Form(call.window, call.scale, call.soft_cap, call.is_causal)
        tensors = (each.float().split(LENGTHS) for each in (call.query, call.key, call.value))
        call.output.copy_(torch.cat(list(map(told.attend, *tensors))))

    with contextlib.closing(Engine(plan, device.name)) as engine:
        engine.load(state)
        executable = engine.ranks[0].executable
        # This is all that an engine built against the first release can call.
        unaware = ffi.callback("tpo_attention_fn", lambda _context, _call: 0)
        with pytest.raises(tpo.UnsupportedError, match=r"attention 0 has a scale of 0\.4, which"):
            library.tpo_executable_set_attention(executable._open(), unaware, 0)
        for missing in features:
            with pytest.raises(tpo.UnsupportedError, match=f"would ignore.*'{missing}' in Python"):
                executable.set_attention(attend, features=features - {missing})
        with pytest.raises(tpo.ArgumentError, match="'non_causal', 'scale', 'soft_cap'"):
            executable.set_attention(attend, features=["softcap"])
        for rank in engine.ranks:
            rank.executable.set_attention(attend, features=features)
        y = engine.launch(tpo.Batch(LENGTHS), {"x": x})["y"]
    assert error_of(y, form.run(x, state)) <= TOLERANCE[device.dtype]
