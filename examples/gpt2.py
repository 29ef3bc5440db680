"""Fine-tunes GPT-2 on a text in mixed precision, and shows how it continues a prompt.

The weights and the tokenizer come from the Hugging Face hub, by name. The forward pass, the
backward pass, the clipping and the update are one compiled program.
"""

import argparse
import json
import re
import time
from pathlib import Path
from types import SimpleNamespace

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import oarlock as ol
from oarlock import nn
from oarlock.nn import functional as F

MODEL, LEARNING_RATE = "distilbert/distilgpt2", 2e-4
TEXT = (
    "An oarlock is the pivot that holds an oar to the side of a boat. The rower pulls on the "
    "handle, the blade stays almost still in the water, and the oarlock carries the whole force "
    "of the stroke into the hull. On a racing shell it swivels on a pin at the end of a rigger, "
    "and a gate across its top keeps the oar from jumping out."
)


class Attention(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.heads, self.dropout = config.n_head, config.attn_pdrop
        self.c_attn = nn.Linear(config.n_embd, 3 * config.n_embd)
        self.c_proj = nn.Linear(config.n_embd, config.n_embd)

    def forward(self, x):  # [batch, length, width]
        q, k, v = (
            part.unflatten(2, (self.heads, -1)).transpose(1, 2)
            for part in self.c_attn(x).chunk(3, dim=2)
        )
        dropout = self.dropout if self.training else 0.0
        mixed = F.scaled_dot_product_attention(q, k, v, dropout_p=dropout, is_causal=True)
        return self.c_proj(mixed.transpose(1, 2).flatten(2))


class FeedForward(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.c_fc = nn.Linear(config.n_embd, 4 * config.n_embd)
        self.c_proj = nn.Linear(4 * config.n_embd, config.n_embd)

    def forward(self, x):
        return self.c_proj(F.gelu(self.c_fc(x), approximate="tanh"))


class Block(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.ln_1 = nn.LayerNorm(config.n_embd, config.layer_norm_epsilon)
        self.attn = Attention(config)
        self.ln_2 = nn.LayerNorm(config.n_embd, config.layer_norm_epsilon)
        self.mlp = FeedForward(config)
        self.drop = nn.Dropout(config.resid_pdrop)

    def forward(self, x):
        x = x + self.drop(self.attn(self.ln_1(x)))
        return x + self.drop(self.mlp(self.ln_2(x)))


class GPT2(nn.Module):
    """From tokens [batch, length] to the next token's logits. Its names are the checkpoints'."""

    def __init__(self, config):
        super().__init__()
        self.wte = nn.Embedding(config.vocab_size, config.n_embd)
        self.wpe = nn.Embedding(config.n_positions, config.n_embd)
        self.drop = nn.Dropout(config.embd_pdrop)
        self.h = nn.Sequential(*(Block(config) for _ in range(config.n_layer)))
        self.ln_f = nn.LayerNorm(config.n_embd, config.layer_norm_epsilon)

    def forward(self, tokens):
        x = self.drop(self.wte(tokens) + self.wpe(ol.arange(tokens.shape[1], device=tokens.device)))
        return F.linear(self.ln_f(self.h(x)), self.wte.weight)


def pretrained(name):
    """A GPT-2 of the hub, in evaluation mode, and its tokenizer."""
    config = json.loads(Path(hf_hub_download(name, "config.json")).read_text("utf-8"))
    if config.get("model_type") != "gpt2":
        raise ValueError(f"{name} is a {config.get('model_type')} model, not a GPT-2")
    # The checkpoints also hold each causal mask, and their linear weights are [inputs, outputs].
    weights = {
        key.removeprefix("transformer."): x.T if re.search(r"\.c_\w+\.weight$", key) else x
        for key, x in ol.load(hf_hub_download(name, "model.safetensors")).items()
        if not key.endswith((".attn.bias", ".attn.masked_bias"))
    }
    model = GPT2(SimpleNamespace(**config))
    model.load_state_dict(weights)
    return model.eval(), Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))


def training_step(model, dtype):
    """A function that learns from tokens [batch, length + 1], and returns their loss."""
    device = model.wte.weight.device
    optimizer = ol.optim.AdamW(model.parameters(), lr=LEARNING_RATE)
    scaler = ol.amp.GradScaler(device, init_scale=2.0**12, enabled=dtype == ol.float16)

    @ol.compile
    def step(tokens):
        with ol.autocast(device, dtype=dtype, enabled=dtype != ol.float32):
            logits = model(tokens[:, :-1])
            loss = F.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        return loss.detach()

    return step


@ol.no_grad
def continued(model, tokens, count):
    """A list of tokens, and then `count` more, each the likeliest one."""
    following = ol.compile(lambda tokens: model(tokens)[0, -1].argmax(), dynamic={"tokens": 1})
    for _ in range(count):
        window = ol.tensor([tokens[-model.wpe.num_embeddings :]], device=model.wte.weight.device)
        tokens = [*tokens, following(window).item()]
    return tokens


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", metavar="NAME", default=MODEL, help=f"default: {MODEL}")
    parser.add_argument("--text", metavar="FILE", type=Path, help="default: a built-in paragraph")
    parser.add_argument("--prompt", default="An oarlock is")
    parser.add_argument("--dtype", choices=["bfloat16", "float16", "float32"], default="bfloat16")
    counts = {"steps": 20, "batch": 4, "length": 32, "generate": 24}
    for name, default in counts.items():
        parser.add_argument(f"--{name}", metavar="N", type=int, default=default, help=f"{default}")
    parser.add_argument("--device", default="cpu", help="cpu (the default), cuda or webgpu")
    options = parser.parse_args(arguments)
    try:
        ol.synchronize(options.device)
    except (ImportError, RuntimeError, ValueError) as error:
        parser.error(f"--device: {error}")
    if not options.prompt or min(getattr(options, name) for name in counts) < 1:
        parser.error("the prompt must not be empty, and each N must be at least 1")
    try:
        text = TEXT if options.text is None else options.text.read_text("utf-8")
        model, tokenizer = pretrained(options.model)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    tokens, prompt = ol.tensor(tokenizer.encode(text).ids), tokenizer.encode(options.prompt).ids
    if options.length > (longest := min(len(tokens) - 1, model.wpe.num_embeddings)):
        parser.error(f"with this text and model, --length can be at most {longest}")

    model.to(options.device)
    print(f"before: {tokenizer.decode(continued(model, prompt, options.generate))!r}")
    ol.manual_seed(0)
    step = training_step(model.train(), getattr(ol, options.dtype))
    for n in range(1, options.steps + 1):
        starts = ol.randint(len(tokens) - options.length, (options.batch, 1))
        began = time.perf_counter()
        loss = step(tokens[starts + ol.arange(options.length + 1)].to(options.device)).item()
        print(f"step {n}: loss {loss:.3f}, {time.perf_counter() - began:.2f} s")
    print(f"after: {tokenizer.decode(continued(model.eval(), prompt, options.generate))!r}")


if __name__ == "__main__":
    main()
