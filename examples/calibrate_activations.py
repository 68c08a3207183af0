"""Finds the ranges of a language model's activations, as a quantiser needs them.

warpfold.Activations sends each linear layer's input to the server, where two running states take
it in: the greatest magnitude of each channel, and a sketch of all the magnitudes, which gives their
99.9th percentile. The sketch needs no range in advance, and no activation is kept.

It needs PyTorch and Transformers.
"""

import argparse
import functools
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

import warpfold

SHARE = 0.999
PERCENTILE = warpfold.Reduction("quantile", map="abs(x)", q=SHARE, relative_error=0.005)
TOKENS_IN_A_WINDOW = 256
LINEAR = (torch.nn.Linear, transformers.pytorch_utils.Conv1D)  # GPT-2's layers are the latter.


def keep_inputs(model: Any) -> dict[str, list[torch.Tensor]]:
    """Gives a list for each linear layer, to which every run adds that layer's input."""
    kept: dict[str, list[torch.Tensor]] = defaultdict(list)
    for name, module in model.named_modules():
        if isinstance(module, LINEAR):
            module.register_forward_hook(lambda _, inputs, __, to=kept[name]: to.append(inputs[0]))
    return kept


def beside_pytorch(kept: list[torch.Tensor], greatest: NDArray[Any]) -> str:
    """PyTorch's exact percentile, and the number of channels whose greatest magnitude differs."""
    magnitudes = torch.cat([one.flatten(0, 1) for one in kept]).abs()
    exact = magnitudes.flatten().kthvalue(int(SHARE * (magnitudes.numel() - 1)) + 1).values
    return f" {exact:10.6g} {np.count_nonzero(magnitudes.amax(0).numpy() != greatest):6}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 file like those that the model will read")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="on a hub, or a folder")
    parser.add_argument("--tokens", type=int, default=4096, help="read at most this many")
    parser.add_argument("--output", type=Path, help="an .npz file for each channel's max_abs")
    parser.add_argument("--compare", action="store_true", help="also keep all, and ask PyTorch")
    parser.add_argument("--server", help="by default $WARPFOLD_SERVER, or 127.0.0.1:50051")
    arguments = parser.parse_args()

    text = arguments.text.read_text("utf-8")
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    tokens = tokenizer(text, truncation=True, max_length=arguments.tokens, return_tensors="pt")
    if not tokens.input_ids.numel():
        raise ValueError(f"{arguments.text} has no text")
    model = transformers.AutoModel.from_pretrained(arguments.model, dtype=torch.float32)

    kept = keep_inputs(model) if arguments.compare else {}
    with warpfold.Client(arguments.server) as client:
        watch = functools.partial(warpfold.Activations, client, model, layers=LINEAR, inputs=True)
        with watch("max_abs", channel_axis=-1) as channels, watch(PERCENTILE) as sketches:
            with torch.no_grad():
                for window in tokens.input_ids.split(TOKENS_IN_A_WINDOW, dim=1):
                    model(window)
            ranges, percentiles = channels.read(), sketches.read()

    print("channel    max_abs      99.9%" + "    PyTorch differ" * arguments.compare + " layer")
    for layer, greatest in ranges.items():
        percentile = percentiles[layer]
        theirs = beside_pytorch(kept[layer], greatest) if arguments.compare else ""
        print(f"{greatest.argmax():7} {greatest.max():10.6g} {percentile:10.6g}{theirs} {layer}")
    if arguments.output:
        np.savez(arguments.output, **ranges)


if __name__ == "__main__":
    try:
        main()
    except (OSError, TypeError, ValueError, warpfold.Error) as error:
        sys.exit(f"calibrate_activations: {error}")
