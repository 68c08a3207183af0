"""Writes checkpoints from the formats' descriptions, so that the tests need only NumPy."""

import json
import struct
from pathlib import Path

import numpy as np

NAMES = {"b1": "BOOL", "c8": "C64"} | {
    f"{kind}{size}": f"{kind.upper()}{8 * size}" for kind in "iuf" for size in (1, 2, 4, 8)
}


def save(path, tensors):
    """Each tensor is an array, or the name of a type with a shape and bytes."""
    header, data = {"__metadata__": {"format": "pt"}}, bytearray()
    for name, tensor in tensors.items():
        if isinstance(tensor, tuple):
            dtype, shape, raw = tensor
        else:
            dtype, shape, raw = NAMES[tensor.dtype.str[1:]], tensor.shape, tensor.tobytes()
        offsets = [len(data), len(data) + len(raw)]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
        data += raw
    text = json.dumps(header).encode()
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(struct.pack("<Q", len(text)) + text + data)
    return str(path)


def save_index(folder, weight_map, name="model.safetensors.index.json"):
    path = Path(folder, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"metadata": {"total_size": 0}, "weight_map": weight_map}, indent=2))
    return str(path)


def save_shards(folder, tensors, count):
    """Deals the tensors out to so many shards, and gives the index's path."""
    names, weight_map = list(tensors), {}
    for number in range(count):
        shard = f"model-{number + 1:05}-of-{count:05}.safetensors"
        save(Path(folder, shard), {name: tensors[name] for name in names[number::count]})
        weight_map |= dict.fromkeys(names[number::count], shard)
    return save_index(folder, weight_map)


def bfloat16(array):
    """The tensor to save, cut short to bf16, and the f32 array of the same values."""
    bits = np.asarray(array, "f4").view("u4") >> 16
    return ("BF16", bits.shape, bits.astype("u2").tobytes()), (bits << 16).view("f4")
