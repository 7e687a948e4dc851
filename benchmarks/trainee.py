"""The script that the `watching` benchmark runs, watched and not: `trainee.py MODEL DEVICE`.

For each number on standard input it takes that many steps, and prints their mean time and their peak memory.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from peak import peak_since_last_asked  # type: ignore[import-not-found]
from torch import nn

LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def build(name: str, device: str) -> tuple[nn.Module, Callable[[], torch.Tensor]]:
    scale = 1 if device == "cpu" else 16
    if name == "MLP":
        mlp = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 10)).to(device)
        x, y = torch.randn(32, 64, device=device), torch.randint(10, (32,), device=device)
        return mlp, lambda: nn.functional.cross_entropy(mlp(x), y)
    import transformers

    model: Any
    if name == "ResNet-50":
        model = transformers.ResNetForImageClassification(transformers.ResNetConfig.from_dict({"num_labels": 1000}))
        batch = {"pixel_values": torch.randn(4 * scale, 3, 224, 224), "labels": torch.randint(1000, (4 * scale,))}
    else:
        model = transformers.AutoModelForCausalLM.from_pretrained(LANGUAGE_MODEL, dtype=torch.float32)
        batch = dict.fromkeys(("input_ids", "labels"), torch.randint(40000, (2 * scale, 128)))
    if name.endswith("LoRA"):
        import peft

        model = peft.get_peft_model(model, peft.LoraConfig(r=8, target_modules=["q_proj", "v_proj"]))
    model, batch = model.to(device).train(), {key: each.to(device) for key, each in batch.items()}
    return model, lambda: model(**batch).loss


def main(name: str, device: str) -> None:
    torch.manual_seed(0)
    model, loss = build(name, device)
    weights = [each for each in model.parameters() if each.requires_grad]
    optimizer = torch.optim.SGD(weights, 1e-3, momentum=0.9) if name == "MLP" else torch.optim.AdamW(weights, 1e-4)
    for line in sys.stdin:
        start = time.perf_counter()
        for _ in range(int(line)):
            optimizer.zero_grad()
            loss().backward()
            optimizer.step()
        if device == "cuda":
            torch.cuda.synchronize()
        seconds = (time.perf_counter() - start) / int(line)
        print(seconds, device_peak_since_last_asked() if device == "cuda" else peak_since_last_asked(), flush=True)


def device_peak_since_last_asked() -> float:
    """In MiB."""
    peak = torch.cuda.max_memory_allocated() / 2**20
    torch.cuda.reset_peak_memory_stats()
    return peak


if __name__ == "__main__":
    main(*sys.argv[1:])
