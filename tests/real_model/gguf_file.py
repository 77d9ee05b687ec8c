"""SmolLM2's published weights, in the file format that llama.cpp reads."""

import json

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def write_gguf(path):
    config, tokenizer, chat = map(_json, ("config.json", "tokenizer.json", "tokenizer_config.json"))
    heads, shared_heads = config["num_attention_heads"], config["num_key_value_heads"]
    out = gguf.GGUFWriter(path, "llama")
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_block_count(config["num_hidden_layers"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(heads)
    out.add_head_count_kv(shared_heads)
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    out.add_rope_freq_base(config["rope_theta"])

    vocabulary, special = tokenizer["model"]["vocab"], {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_token_list(tokens)
    out.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    out.add_token_merges(
        [merge if isinstance(merge, str) else " ".join(merge) for merge in tokenizer["model"]["merges"]]
    )
    out.add_bos_token_id(config["bos_token_id"])
    out.add_eos_token_id(config["eos_token_id"])
    out.add_add_bos_token(False)
    out.add_chat_template(chat["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weights in _tensors(hf_hub_download(MODEL, "model.safetensors")):
        if count := {"q_proj": heads, "k_proj": shared_heads}.get(name.split(".")[-2]):
            # The rotary pairs of a head lie half a head apart here, and side by side in llama.cpp.
            weights = weights.reshape(count, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        kept = weights if weights.ndim == 1 else weights.astype(np.float16)
        out.add_tensor(names.get_name(name, try_suffixes=(".weight",)), kept)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


def _json(name):
    with open(hf_hub_download(MODEL, name), encoding="utf-8") as file:
        return json.load(file)


def _tensors(path):
    """numpy has no bfloat16, which is the top half of a float32."""
    with open(path, "rb") as file:
        index = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        data = file.read()
    index.pop("__metadata__", None)
    for name, about in index.items():
        halves = np.frombuffer(data[slice(*about["data_offsets"])], np.uint16)
        yield name, (halves.astype(np.uint32) << 16).view(np.float32).reshape(about["shape"])
