"""Fine-tunes a causal LM with LoRA on packed text, through TRL, and saves the merged model.

    torchrun --nproc-per-node 2 examples/finetune_lora.py openai-community/gpt2 book.txt tuned

Each paragraph of the text is a sample. Run again, it resumes from the folder's last checkpoint.
"""

import argparse
from pathlib import Path

import torch
import torch.distributed as dist
from datasets import Dataset
from peft import LoraConfig
from torch.distributed.device_mesh import init_device_mesh
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.trainer_utils import get_last_checkpoint
from trl import SFTConfig, SFTTrainer

import tpo


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a name on the Hub, or a folder")
    parser.add_argument("text", type=Path, help="a UTF-8 text file")
    parser.add_argument("output", type=Path, help="a folder, for checkpoints and the result")
    parser.add_argument("--tp", type=int, help="ranks that share one model (default all)")
    parser.add_argument("--max-tokens", type=int, default=1024, help="in a batch of one model")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--save-steps", type=int, default=50)
    parser.add_argument("--learning-rate", type=float, default=2e-4)
    parser.add_argument("--rank", type=int, default=16, help="of the adapters")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    has_gpu = torch.cuda.is_available()
    # It also starts the process group, and gives each rank its GPU.
    settings = SFTConfig(
        str(arguments.output),
        max_steps=arguments.steps,
        save_steps=arguments.save_steps,
        learning_rate=arguments.learning_rate,
        lr_scheduler_type="constant",
        per_device_train_batch_size=1,
        packing=True,
        packing_strategy="bfd_split",  # The default drops the end of a long paragraph.
        max_length=arguments.max_tokens,
        pad_to_multiple_of=None,
        gradient_checkpointing=False,
        logging_steps=1,
        report_to=[],
        bf16=has_gpu,
        use_cpu=not has_gpu,
        ddp_backend="nccl" if has_gpu else "gloo",
    )
    world, device = dist.get_world_size(), settings.device.type
    tp = arguments.tp or world
    mesh = init_device_mesh(device, (world // tp, tp), mesh_dim_names=("dp", "tp"))

    dtype = torch.bfloat16 if has_gpu else torch.float32
    original = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=dtype)
    model = tpo.shard(original, mesh["tp"], max_tokens=arguments.max_tokens, no_dropout=True)
    paragraphs = arguments.text.read_text(encoding="utf-8").split("\n\n")
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    trainer = SFTTrainer(
        model,
        settings,
        train_dataset=Dataset.from_dict({"text": [each for each in paragraphs if each.strip()]}),
        processing_class=tokenizer,
        peft_config=LoraConfig(
            task_type="CAUSAL_LM",
            r=arguments.rank,
            lora_alpha=2 * arguments.rank,
            target_modules="all-linear",
        ),
    )
    trainer.train(get_last_checkpoint(arguments.output) if arguments.output.is_dir() else None)

    trainer.save_model(str(arguments.output / "adapter"))
    trainer.model.merge_and_unload().save_pretrained(arguments.output / "merged")
    if dist.get_rank() == 0:
        tokenizer.save_pretrained(arguments.output / "merged")
    model.group.close()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
