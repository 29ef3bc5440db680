"""Models from `transformers`, as they are, give eager PyTorch's logits and gradients."""

import pytest
import torch

import oarlock.torch
from tests.torch.comparing import assert_same, drawn, twins

transformers = pytest.importorskip("transformers")


def gpt2():
    config = transformers.GPT2Config(vocab_size=50, n_positions=32, n_embd=16, n_layer=2, n_head=2)
    tokens = [drawn(2, n, seed=n).abs().mul(9).long() for n in (5, 7, 12)]
    padded = [(torch.arange(x.shape[1]) < torch.tensor([[99], [4]])).long() for x in tokens]
    batches = [{"input_ids": x, "attention_mask": m, "labels": x} for x, m in zip(tokens, padded)]
    return transformers.GPT2LMHeadModel(config), batches


def resnet():
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8, 16], depths=[1, 1])
    images = [drawn(n, 3, 24, 24, seed=n) for n in (2, 3, 5)]
    batches = [{"pixel_values": x, "labels": torch.arange(len(x)) % 2} for x in images]
    return transformers.ResNetForImageClassification(config), batches


@pytest.mark.parametrize("make", [gpt2, resnet])
@pytest.mark.parametrize("training", [False, True])
def test_logits_gradients_and_buffers_are_eagers_at_every_size(make, training, monkeypatch):
    monkeypatch.setenv("OARLOCK_INTERPRET", str(int(training)))
    module, batches = make()
    eager, compiled = twins(module.train(training))
    for batch in batches:
        found = []
        for model in compiled, eager:
            torch.manual_seed(0)
            output = model(**batch)
            gradients = torch.autograd.grad(output.loss, list(model.parameters()))
            found.append((output.logits, gradients, list(model.buffers())))
        assert_same(*found, 1e-6)  # GPT-2's loss is in float32
    stats = oarlock.torch.stats(compiled)
    assert stats.traces == 2, stats
    assert set(stats.in_pytorch) <= {"aten::bernoulli_.float"}
