"""A real `llama-server`, with a model small enough to write on the spot."""

import string
import subprocess
from contextlib import contextmanager, suppress

import httpx
import pytest

from tests.servers import free_port, program, wait_for

LLAMA_KEY = "llama-test-key"
LLAMA_CONTEXT = 256
LLAMA_SLOTS = 2
#: The token for the first byte of a Chinese character, which is no text by itself.
HALF_A_CHARACTER = 3
_WIDTH = 32
_TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"


def write_model(path):
    """One Llama layer of random weights, whose tokens are ASCII characters."""
    gguf, numpy = pytest.importorskip("gguf"), pytest.importorskip("numpy")
    kind = gguf.TokenType
    tokens = {"<unk>": kind.UNKNOWN, "<s>": kind.CONTROL, "</s>": kind.CONTROL}
    tokens |= {"<0xE8>": kind.BYTE, "<0x0A>": kind.BYTE}
    characters = f"▁{string.ascii_letters}{string.digits}{string.punctuation}"
    tokens |= dict.fromkeys(characters, kind.NORMAL)

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(LLAMA_CONTEXT)
    writer.add_embedding_length(_WIDTH)
    writer.add_feed_forward_length(_WIDTH)
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(list(tokens))
    writer.add_token_types(list(tokens.values()))
    writer.add_chat_template(_TEMPLATE)

    rows = dict.fromkeys(("token_embd", "output"), len(tokens))
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        rows[f"blk.0.{name}"] = _WIDTH
    draw = numpy.random.default_rng(0)
    for name, count in rows.items():
        writer.add_tensor(f"{name}.weight", draw.normal(0, 0.2, (count, _WIDTH)).astype("float32"))
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        writer.add_tensor(f"{name}.weight", numpy.ones(_WIDTH, "float32"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextmanager
def llama_server(folder):
    """The address of a server whose model is named `tiny`. It knows only ASCII prompts."""
    executable, port = program("llama-server"), free_port()
    model, log_file, url = folder / "tiny.gguf", folder / "llama.log", f"http://127.0.0.1:{port}"
    write_model(model)
    command = [executable, "--model", model, "--alias", "tiny", "--port", port, "--threads", 1]
    command += ["--parallel", LLAMA_SLOTS, "--ctx-size", LLAMA_SLOTS * LLAMA_CONTEXT]
    command += ["--api-key", LLAMA_KEY, "--seed", 1]

    def is_ready():
        assert process.poll() is None, log_file.read_text()
        with suppress(httpx.TransportError):
            return httpx.get(f"{url}/health").is_success

    with (
        log_file.open("w") as log,
        subprocess.Popen(map(str, command), stdout=log, stderr=log) as process,
    ):
        try:
            wait_for(is_ready)
            yield url
        finally:
            process.kill()
