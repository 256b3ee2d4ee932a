"""The OpenAI-compatible client against llama.cpp's server. This tests the protocol, not the scores.

Run with `tox -e real-server`, with `llama-server` on the PATH. The model comes from huggingface.co.
"""

import json
import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
import urllib3

from harness.project import build_messages

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
pytestmark = pytest.mark.skipif(
    not os.environ.get("AGENTEVAL_REAL_SERVER"), reason="needs a model and a server: run `tox -e real-server`"
)


def convert_to_gguf(model_directory, output_path):
    """Convert the Hugging Face model in `model_directory` to llama.cpp's GGUF format."""
    import gguf
    import ml_dtypes  # noqa: F401  (registers bfloat16 with numpy)
    from safetensors.numpy import load_file

    config = json.loads((model_directory / "config.json").read_bytes())
    head_counts = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(output_path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(head_counts["q_proj"])
    writer.add_head_count_kv(head_counts["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    tokenizer = json.loads((model_directory / "tokenizer.json").read_bytes())
    vocabulary = tokenizer["model"]["vocab"]
    special_tokens = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special_tokens else gguf.TokenType.NORMAL for token in tokens]
    )
    gguf.SpecialVocab(model_directory, load_merges=True).add_to_gguf(writer)

    tensor_names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weights in load_file(model_directory / "model.safetensors").items():
        head_count = head_counts.get(name.split(".")[-2])
        if head_count:
            # llama.cpp interleaves the two rotary halves of each head.
            weights = (
                weights.reshape(head_count, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
            )
        converted_weights = weights.astype("float32" if weights.ndim == 1 else "float16")
        writer.add_tensor(tensor_names.get_name(name, try_suffixes=[".weight"]), converted_weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.fixture
def server_url(tmp_path_factory):
    from huggingface_hub import snapshot_download

    assert shutil.which("llama-server"), "install llama.cpp, for example from conda-forge"
    model_path = tmp_path_factory.mktemp("model") / "model.gguf"
    convert_to_gguf(
        Path(snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"])), model_path
    )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = ["--host", "127.0.0.1", "--port", str(port), "--threads", "1", "--repeat-penalty", "1.3"]
    process = subprocess.Popen(["llama-server", "--model", model_path, *options], stderr=subprocess.DEVNULL)
    try:
        retry = urllib3.Retry(total=200, status_forcelist=[503], backoff_factor=0.1, backoff_max=0.5)
        urllib3.request("GET", f"http://127.0.0.1:{port}/health", retries=retry)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        process.kill()
        process.wait()


def test_llama_server_judge_returns_valid_label(project, server_url):
    project.configure('judge = "openai:smollm2"\njudge_temperature = 0\njudge_max_tokens = 400')
    session = build_messages("What is the capital of France?", "It is Paris.")
    project.write_golden({"scenario_id": "capital", "session": session, "expected_response": "Paris"})
    run = project.run(env={"OPENAI_BASE_URL": server_url}, timeout=400)
    (result,) = run.report["results"]
    (usage,) = run.report["spend"]
    assert result["label"] in ("Correct", "Incorrect"), run
    assert result["reason"]
    assert usage["input_tokens"] > 100
