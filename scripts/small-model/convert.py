"""Downloads a SmolLM model and writes it as a GGUF file for llama.cpp, with no need for torch."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import snapshot_download
from numpy.typing import NDArray
from tqdm import tqdm

Weights = NDArray[np.float32]

# For each `model_type`: llama.cpp's architecture, and its name for the way that text is split before tokenizing.
FAMILIES = {"llama": (gguf.MODEL_ARCH.LLAMA, "smollm"), "smollm3": (gguf.MODEL_ARCH.SMOLLM3, "smaug-bpe")}


def read_weights(path: Path) -> Iterator[tuple[str, Weights]]:
    # The safetensors library cannot give numpy a bfloat16, which is the upper half of a float32.
    file = np.memmap(path, mode="r")
    data_start = 8 + int.from_bytes(file[:8].tobytes(), "little")
    header = json.loads(file[8:data_start].tobytes())
    header.pop("__metadata__", None)
    for name, tensor in header.items():
        if tensor["dtype"] != "BF16":
            raise SystemExit(f"{name} is {tensor['dtype']}, and only BF16 can be converted")
        start, end = (data_start + offset for offset in tensor["data_offsets"])
        halves = np.frombuffer(file[start:end], dtype="<u2")
        yield name, (halves.astype(np.uint32) << 16).view(np.float32).reshape(tensor["shape"])


def pair_rotary_rows(weights: Weights, head_size: int) -> Weights:
    """Transformers rotates row i of a head with row i + head_size / 2; llama.cpp rotates neighbours."""
    order = np.arange(len(weights)).reshape(-1, 2, head_size // 2).transpose(0, 2, 1)
    return weights[order.ravel()]


def add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer: gguf.GGUFWriter, folder: Path, splitting: str) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    added = tokenizer["added_tokens"]
    ids = tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in added}
    types = {
        token["content"]: gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED for token in added
    }
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitting)
    writer.add_token_list(tokens)
    writer.add_token_types([types.get(token, gguf.TokenType.NORMAL) for token in tokens])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def convert(folder: Path, output: Path, quantization: gguf.GGMLQuantizationType) -> None:
    config = json.loads((folder / "config.json").read_bytes())
    architecture, splitting = FAMILIES[config["model_type"]]
    writer = gguf.GGUFWriter(output, gguf.MODEL_ARCH_NAMES[architecture])
    add_shape(writer, config)
    add_tokenizer(writer, folder, splitting)
    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    shards = sorted(folder.glob("*.safetensors"))
    with tqdm(desc="converting", total=sum(shard.stat().st_size for shard in shards), unit="B", unit_scale=True) as bar:
        for name, weights in (tensor for shard in shards for tensor in read_weights(shard)):
            if name.endswith(("q_proj.weight", "k_proj.weight")):
                weights = pair_rotary_rows(weights, config["hidden_size"] // config["num_attention_heads"])
            new_name = names.get_name(name, try_suffixes=[".weight"])
            if new_name is None:
                raise SystemExit(f"llama.cpp has no name for the tensor {name}")
            kind = quantization
            if weights.ndim == 1:
                kind = gguf.GGMLQuantizationType.F32
            elif new_name == "token_embd.weight":
                # These weights also choose each output token, so they suffer most from rounding.
                kind = gguf.GGMLQuantizationType.Q8_0
            writer.add_tensor(new_name, gguf.quantize(weights, kind), raw_dtype=kind)
            bar.update(weights.size * 2)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="its name on Hugging Face")
    parser.add_argument("quantization", choices=["Q4_0", "Q8_0"])
    parser.add_argument("folder", type=Path, help="gets download/ and model.gguf")
    arguments = parser.parse_args()
    download = arguments.folder / "download"
    files = ["config.json", "tokenizer.json", "tokenizer_config.json", "*.safetensors"]
    snapshot_download(arguments.model, allow_patterns=files, local_dir=download)
    convert(download, arguments.folder / "model.gguf", gguf.GGMLQuantizationType[arguments.quantization])
