"""The checkpoints and token ids that tpo-run reads and refuses, and the files that it writes."""

import array
import json
import math
import random
import struct
from collections.abc import Callable
from pathlib import Path

import pytest
from running import TINY_GPT2, Json, call, compile_model, message_of, report_of

WIDTH, VOCABULARY, POSITIONS = 8, 11, 6
SIZES = {"n_embd": WIDTH, "vocab_size": VOCABULARY, "n_positions": POSITIONS}
CONFIG = TINY_GPT2 | SIZES | {"n_head": 2, "n_layer": 1}
SHAPES = {
    "wte.weight": [VOCABULARY, WIDTH],
    "wpe.weight": [POSITIONS, WIDTH],
    "h.0.attn.c_attn.weight": [WIDTH, 3 * WIDTH],
    "h.0.attn.c_attn.bias": [3 * WIDTH],
    "h.0.attn.c_proj.weight": [WIDTH, WIDTH],
    "h.0.attn.c_proj.bias": [WIDTH],
    "h.0.mlp.c_fc.weight": [WIDTH, 4 * WIDTH],
    "h.0.mlp.c_fc.bias": [4 * WIDTH],
    "h.0.mlp.c_proj.weight": [4 * WIDTH, WIDTH],
    "h.0.mlp.c_proj.bias": [WIDTH],
    **{
        f"{norm}.{part}": [WIDTH]
        for norm in ["h.0.ln_1", "h.0.ln_2", "ln_f"]
        for part in ["weight", "bias"]
    },
}
AGAIN = "; download or save it again"
RECOMPILE = "; compile the plan from this checkpoint's config.json"


@pytest.fixture(scope="module")
def plan(tmp_path_factory: pytest.TempPathFactory) -> Path:
    flags = "--mode train --tp 2 --dtype f32 --max-tokens 8"
    return compile_model(tmp_path_factory.mktemp("plan"), CONFIG, flags)


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    Path("model").mkdir()


def encode(name: str, dtype: str) -> bytes:
    """Sixteenths, which every type holds exactly."""
    draw = random.Random(name.removeprefix("transformer."))
    count = math.prod(SHAPES[name.removeprefix("transformer.")])
    values = [draw.randint(-16, 16) / 16 for _ in range(count)]
    if dtype == "BF16":
        return b"".join(struct.pack("<f", value)[2:] for value in values)
    return struct.pack(f"<{count}{'e' if dtype == 'F16' else 'f'}", *values)


def save(
    file: str = "model.safetensors",
    names: list[str] | None = None,
    dtype: str = "F32",
    edit: Callable[[Json], object] = lambda _: None,
) -> Path:
    header, data = {}, b""
    for name in SHAPES if names is None else names:
        start, data = len(data), data + encode(name, dtype)
        shape = SHAPES[name.removeprefix("transformer.")]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, len(data)]}
    edit(header)
    # A header of odd length leaves every tensor unaligned, as old files have them.
    text = json.dumps(header).encode()
    text += b" " * (1 - len(text) % 2)
    path = Path("model", file)
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)
    return path


def save_in_two(dtype: str = "F32") -> None:
    names = [f"transformer.{name}" for name in SHAPES]
    files = {"a.safetensors": names[:5], "b.safetensors": names[5:]}
    for file, share in files.items():
        save(file, share, dtype)
    index = {"weight_map": {name: file for file, share in files.items() for name in share}}
    Path("model/model.safetensors.index.json").write_text(json.dumps(index))


def load(path: str) -> dict[str, tuple[list[int], list[float]]]:
    contents = Path(path).read_bytes()
    start = 8 + struct.unpack_from("<Q", contents)[0]
    header = json.loads(contents[8:start])
    del header["__metadata__"]
    data = contents[start:]
    return {
        name: (entry["shape"], array.array("f", data[slice(*entry["data_offsets"])]).tolist())
        for name, entry in header.items()
    }


def run(plan: Path, flags: str) -> Json:
    return report_of(call("tpo-run", plan, *flags.split(), "--json"))


def refusal(plan: Path, flags: str = "--lengths 3 --weights model") -> str:
    message = message_of(call("tpo-run", plan, *flags.split(), "-o", "results"))
    assert not Path("results").exists()
    return message


@pytest.mark.parametrize("dtype", ["F32", "F16", "BF16"])
def test_every_way_to_store_a_model_gives_the_same_results(plan: Path, dtype: str) -> None:
    flags = "--weights model --token-ids 1,10,0,4,4 --lengths 3,2 --check -o"
    single = save()
    loss = run(plan, f"{flags} first")["loss"]
    single.unlink()
    save_in_two(dtype)
    run(plan, f"{flags} second")

    outputs = load("first/outputs.safetensors")
    assert outputs == load("second/outputs.safetensors")
    assert outputs["logits"][0] == [5, VOCABULARY]
    assert outputs["loss"] == ([], [pytest.approx(loss)])
    gradients = load("first/gradients.safetensors")
    assert {name: shape for name, (shape, _) in gradients.items()} == SHAPES
    prefixed = {f"transformer.{name}": tensor for name, tensor in gradients.items()}
    assert load("second/gradients.safetensors") == prefixed


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"shape": [WIDTH, POSITIONS]},
            f"tensor 'wpe.weight' has shape [8, 6], but the plan needs [6, 8]{RECOMPILE}",
        ),
        (
            {"dtype": "I32"},
            "tensor 'wpe.weight' has type 'I32'; use a checkpoint in F32, F16 or BF16",
        ),
        (
            {"dtype": "F16"},
            f"tensor 'wpe.weight' has 192 bytes, which does not fit F16 [6, 8]{AGAIN}",
        ),
        ({"data_offsets": [4, 196]}, f"tensors 'wte.weight' and 'wpe.weight' overlap{AGAIN}"),
        *[
            (
                broken,
                "the header gives tensor 'wpe.weight' no valid dtype, shape and data_offsets"
                + AGAIN,
            )
            for broken in [{"data_offsets": [-8, 184]}, {"data_offsets": [0, 2**64]}, {"shape": 6}]
        ],
    ],
)
def test_refuses_a_wrong_tensor(plan: Path, changes: Json, message: str) -> None:
    file = save(edit=lambda header: header["wpe.weight"].update(changes))
    assert refusal(plan) == f"checkpoint file '{file}': {message}"


def test_refuses_a_missing_tensor(plan: Path) -> None:
    save(names=[name for name in SHAPES if name != "ln_f.bias"])
    assert refusal(plan) == f"checkpoint 'model' has no tensor 'transformer.ln_f.bias'{RECOMPILE}"


def test_refuses_a_tensor_that_the_plan_would_ignore(plan: Path) -> None:
    extra = {"dtype": "F32", "shape": [0], "data_offsets": [0, 0]}
    # GPT-2's own file holds its causal mask, and other layers may be another plan's.
    harmless = {"h.0.attn.bias": extra, "h.1.ln_1.bias": extra}
    save(edit=lambda header: header.update(harmless))
    run(plan, "--lengths 3 --weights model")
    save(edit=lambda header: header.update({"h.0.mlp.c_fc.weight_scale": extra}))
    assert refusal(plan) == (
        "checkpoint 'model' has tensor 'h.0.mlp.c_fc.weight_scale', "
        f"but the plan uses 'h.0.mlp.c_fc.weight' without it{RECOMPILE}"
    )


def test_refuses_a_layer_with_another_weight(plan: Path) -> None:
    extra = {"dtype": "F32", "shape": [0], "data_offsets": [0, 0]}
    save(edit=lambda header: header.update({"h.0.attn.q_norm.weight": extra}))
    assert "'h.0.attn.q_norm.weight', but the plan runs that layer without it" in refusal(plan)


def test_a_tied_head_must_be_a_copy(plan: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    copy = "transformer.wte.weight"
    save(names=[*SHAPES, copy], edit=lambda all_: all_.update({"lm_head.weight": all_.pop(copy)}))
    run(plan, "--lengths 3 --weights model")
    monkeypatch.setitem(SHAPES, "lm_head.weight", SHAPES["wte.weight"])
    save()
    assert "'lm_head.weight' differs from 'transformer.wte.weight'" in refusal(plan)


def rename_to_head(header: Json, name: str = "wte.weight") -> None:
    header["lm_head.weight"] = header.pop(name)


def test_a_tied_head_is_compared_to_its_last_row(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    # More elements than are read at once.
    rows, copy = 2**17 + 9, "transformer.wte.weight"
    monkeypatch.setitem(SHAPES, "wte.weight", [rows, WIDTH])
    config = CONFIG | {"vocab_size": rows}
    plan = compile_model(tmp_path, config, "--tp 2 --dtype f32 --max-tokens 8")
    file = save(names=[*SHAPES, copy], edit=lambda header: rename_to_head(header, copy))
    run(plan, "--lengths 3 --weights model")
    file.write_bytes(file.read_bytes()[:-4] + struct.pack("<f", 2))
    assert "'lm_head.weight' differs from 'transformer.wte.weight'" in refusal(plan)


def test_a_tied_table_may_be_stored_as_the_head(plan: Path) -> None:
    flags = "--weights model --token-ids 1,10,0,4 --check -o"
    save()
    run(plan, f"{flags} usual")
    save(edit=rename_to_head)
    run(plan, f"{flags} head")
    assert load("head/outputs.safetensors") == load("usual/outputs.safetensors")
    expected = load("usual/gradients.safetensors")
    rename_to_head(expected)
    assert load("head/gradients.safetensors") == expected


def test_a_first_stage_takes_the_head_only_if_the_file_ties_them(tmp_path: Path) -> None:
    plan = compile_model(tmp_path, CONFIG, "--tp 2 --dtype f32 --max-tokens 8 --ends embedding")
    save(edit=rename_to_head)
    assert refusal(plan) == f"checkpoint 'model' has no tensor 'transformer.wte.weight'{RECOMPILE}"
    # As safetensors.torch.save_model notes it.
    note = {"__metadata__": {"transformer.wte.weight": "lm_head.weight"}}
    save(edit=lambda header: (rename_to_head(header), header.update(note)))
    run(plan, "--lengths 3 --weights model -o head")
    save()
    run(plan, "--lengths 3 --weights model -o usual")
    assert load("head/outputs.safetensors") == load("usual/outputs.safetensors")


def test_refuses_a_bias_on_a_tied_head(plan: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setitem(SHAPES, "lm_head.bias", [VOCABULARY])
    save()
    assert "has tensor 'lm_head.bias', but the plan uses 'lm_head.weight' without" in refusal(plan)


def test_refuses_a_header_that_points_outside_its_file(plan: Path) -> None:
    save(edit=lambda header: header["wpe.weight"].update(data_offsets=[2**40, 2**40 + 192]))
    assert "tensor 'wpe.weight' ends at byte 10995116" in refusal(plan)


@pytest.mark.parametrize(
    ("kept", "cause"),
    [
        (-40, "tensor 'ln_f.weight' ends at byte "),
        (100, " bytes ends outside the file's 100 bytes, so it is cut off or not safetensors"),
        (0, "it is cut off after 0 bytes"),
    ],
)
def test_refuses_a_file_that_is_cut_off(plan: Path, kept: int, cause: str) -> None:
    file = save()
    file.write_bytes(file.read_bytes()[:kept])
    assert cause in refusal(plan)


@pytest.mark.parametrize(
    ("file", "contents", "ending"),
    [
        ("README.md", b"", "has no .safetensors file; download the model's weights into it"),
        ("pytorch_model.bin", b"", "convert its pytorch_model files with save_pretrained"),
        ("model.safetensors", b"version https://git-lfs", "fetch them with git lfs pull"),
        ("model.safetensors", struct.pack("<Q", 2) + b"{x", f"is not a JSON object{AGAIN}"),
        ("model.safetensors.index.json", b"[]", f'with a "weight_map" object{AGAIN}'),
        (
            "model.safetensors.index.json",
            b'{"weight_map": {"x": "../x"}}',
            f"it gives tensor 'x' no file in its own folder{AGAIN}",
        ),
    ],
)
def test_refuses_what_is_no_checkpoint(plan: Path, file: str, contents: bytes, ending: str) -> None:
    Path("model", file).write_bytes(contents)
    assert refusal(plan).endswith(ending)


def test_refuses_an_incomplete_download(plan: Path) -> None:
    save_in_two()
    save("b.safetensors", names=[])
    assert "' is missing, though the index lists it; " in refusal(plan)
    Path("model/b.safetensors").unlink()
    assert refusal(plan).startswith("cannot read checkpoint file 'model/b.safetensors': No such")


def test_a_file_of_ids_is_packed_like_the_flags(plan: Path) -> None:
    lines = [
        "\ufeff# ids",
        "1 2 3",
        "[4, 5]",
        "",
        '{"input_ids": [6,7,8,9], "labels": [0,-100,8,1]}',
    ]
    Path("ids").write_text("\r\n".join(lines), encoding="utf-8")
    report = run(plan, "--token-ids-file ids")
    assert [batch["labelled_tokens"] for batch in report["per_batch"]] == [3, 2]
    first = "--token-ids 1,2,3,4,5 --lengths 3,2 --labels 1,2,3,4,5"
    assert report == run(plan, f"{first} --token-ids 6,7,8,9 --lengths 4 --labels -100,-100,8,1")


@pytest.mark.parametrize(
    ("keys", "flags"),
    [
        ({"position_ids": [0, 1, 2, 0, 1, 2]}, "--lengths 3,3"),
        ({"seq_lengths": [2, 4], "attention_mask": [1] * 6}, "--lengths 2,4"),
        ({"completion_mask": [0, 0, 0, 1, 1, 1]}, "--labels -100,-100,-100,5,7,2"),
        (
            {
                "position_ids": [0, 1, 2, 3, 0, 1],
                "labels": [1, 2, 3, -100, 5, 6],
                "assistant_masks": [True, False, True, True, False, True],
            },
            "--lengths 4,2 --labels 1,-100,3,-100,5,6",
        ),
        ({"text": "hello", "score": 0.5, "tags": ["a"], "labels": None, "position_ids": None}, ""),
    ],
)
def test_a_line_may_pack_sequences_and_mask_their_loss(plan: Path, keys: Json, flags: str) -> None:
    Path("ids").write_text(json.dumps({"input_ids": [5, 7, 2, 5, 7, 2], **keys}))
    assert run(plan, "--token-ids-file ids") == run(plan, f"--token-ids 5,7,2,5,7,2 {flags}")


def test_labels_are_known_by_their_use_and_not_their_name(plan: Path) -> None:
    Path("renamed.json").write_text(
        plan.read_text().replace('"name": "labels"', '"name": "targets"')
    )
    assert '"targets"' in Path("renamed.json").read_text()
    flags = "--token-ids 1,2,3,4 --labels 1,-100,9,4"
    assert run(Path("renamed.json"), flags) == run(plan, flags)


def test_truncates_to_the_learned_positions(plan: Path) -> None:
    expected = run(plan, "--token-ids 1,2,3,4,5,6")
    assert run(plan, "--token-ids 1,2,3,4,5,6,7 --truncate") == expected
    Path("ids").write_text("1,2,3,4,5,6,7,8,9,10")
    assert run(plan, "--token-ids-file ids --truncate") == expected


def test_no_labelled_token_gives_zero_gradients(plan: Path) -> None:
    report = run(plan, "--token-ids 1,2,3 --labels 5,-100,-100 --check -o .")
    assert (report["loss"], report["labelled_tokens"], report["passed"]) == (0, 0, True)
    assert {value for _, values in load("gradients.safetensors").values() for value in values} == {
        0
    }


OUTSIDE = "is outside the vocabulary of 11; use the model's own tokenizer"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--token-ids 0,10,11", f"--token-ids, position 2: token id 11 {OUTSIDE}"),
        (
            "--token-ids 1 --token-ids -100",
            f"--token-ids of batch 2, position 0: token id -100 {OUTSIDE}",
        ),
        (
            "--token-ids 1,2 --labels 1,-1",
            f"--labels, position 1: label -1 {OUTSIDE}, and -100 to ignore a label",
        ),
        (
            "--token-ids 1,,2",
            "--token-ids, position 1: '' is not a whole number; give ids such as 464,2068,7586",
        ),
        (
            "--token-ids 1,2 --labels 1",
            "--labels has 1 labels for 2 ids; give one label for each id",
        ),
        (
            "--token-ids 1,2 --lengths 3",
            "--lengths 3 adds up to 3 tokens, but --token-ids gives 2; "
            "make them equal, or leave --lengths out for one sequence",
        ),
        (
            "--lengths 1,7",
            "sequence 2 has 7 tokens, but the model has only 6 positions; "
            "shorten it, or pass --truncate",
        ),
        (
            "--lengths 2 --labels 1,2",
            "--labels has no ids to go with; "
            'give --token-ids too, or put "labels" in a --token-ids-file',
        ),
    ],
)
def test_refuses_bad_ids(plan: Path, flags: str, message: str) -> None:
    assert refusal(plan, flags) == message


@pytest.mark.parametrize(
    ("line", "start"),
    [
        ("1 2 99", f", position 2: token id 99 {OUTSIDE}"),
        ("hello world", ", position 0: 'hello' is not a whole number"),
        ('{"input_ids": [1, 2.5]}', ", position 1: '2.5' is not a whole number"),
        ('{"text": "hello"}', ': this is not a JSON object with an "input_ids" list'),
        ('{"input_ids": [1, 2], "labels": [1]}', ": there are 2 ids and 1 labels"),
        ('{"input_ids": [1, 0], "attention_mask": [1, 0]}', ': its "attention_mask" marks padding'),
        *[
            (json.dumps({"input_ids": [1, 2, 3], **keys}), f": {start}")
            for keys, start in [
                ({"position_ids": [4, 5, 6]}, 'its "position_ids" jump at position 0; count each'),
                ({"position_ids": [0, 1, 1]}, 'its "position_ids" jump at position 2; count each'),
                ({"position_ids": [0, 1]}, 'its "position_ids" does not fit its 3 ids'),
                ({"seq_lengths": [1, 1]}, 'its "seq_lengths" do not fit its 3 ids'),
                (
                    {"seq_lengths": [1, 2], "position_ids": [0, 1, 0]},
                    'its "seq_lengths" and "position_ids" disagree',
                ),
                ({"completion_mask": [0, 1, 0.5]}, 'its "completion_mask" has neither 0 nor 1'),
                ({"token_type_ids": [0, 0, 1]}, 'its "token_type_ids" mark a second segment'),
                ({"loss_mask": [0, 1, 1]}, 'some tools shift "loss_mask" by one token'),
                ({"cu_seq_lens_q": [0, 1, 3]}, "the key 'cu_seq_lens_q' could change the result"),
            ]
        ],
    ],
)
def test_refuses_a_bad_file_of_ids(plan: Path, line: str, start: str) -> None:
    Path("ids").write_text(f"1 2\n{line}\n")
    assert refusal(plan, "--token-ids-file ids").startswith(f"token ids file 'ids', line 2{start}")


def test_a_file_that_cannot_be_written_leaves_the_other_alone(plan: Path) -> None:
    Path("model/outputs.safetensors").write_text("earlier")
    Path("model/gradients.safetensors").mkdir()
    assert message_of(call("tpo-run", plan, "--lengths", 3, "-o", "model")) == (
        "cannot write 'model/gradients.safetensors': it is not a plain file; choose another path"
    )
    assert Path("model/outputs.safetensors").read_text() == "earlier"
    assert len(list(Path("model").iterdir())) == 2
