"""The GPT-2 example on the hub's weights, against the `transformers` library."""

import gpt2
import numpy as np
import pytest
import torch
from transformers import GPT2LMHeadModel

import oarlock as ol


def test_it_agrees_with_transformers_and_then_learns_under_autocast():
    model, tokenizer = gpt2.pretrained(gpt2.MODEL)
    reference = GPT2LMHeadModel.from_pretrained(gpt2.MODEL, dtype=torch.float32)
    tokens = ol.tensor(tokenizer.encode(gpt2.TEXT).ids[:26]).reshape(2, 13)
    with torch.no_grad():
        expected = reference(torch.tensor(tokens.tolist()), labels=torch.tensor(tokens.tolist()))
    with ol.no_grad():
        for forward in (model, ol.compile(model)):
            logits = forward(tokens)
            assert logits.dtype == ol.float32
            np.testing.assert_allclose(logits.numpy(), expected.logits.numpy(), rtol=0, atol=1e-3)
    likeliest = expected.logits[0, 3].argmax().item()
    assert gpt2.continued(model, tokens[0, :4].tolist(), 1) == [*tokens[0, :4].tolist(), likeliest]

    step = gpt2.training_step(model, ol.bfloat16)
    first, second = step(tokens).item(), step(tokens).item()
    assert first == pytest.approx(expected.loss.item(), rel=0.03)
    assert second < 0.8 * first
    assert step.stats().traces == 1 and "bfloat16[" in step.explain(tokens)
    assert {x.dtype for x in model.parameters()} == {ol.float32}


@pytest.mark.parametrize(
    ("arguments", "cause"), [(["--steps", "0"], "at least 1"), (["--text", "none.txt"], "none.txt")]
)
def test_bad_arguments_are_refused_before_any_download(capsys, arguments, cause):
    with pytest.raises(SystemExit):
        gpt2.main(arguments)
    assert cause in capsys.readouterr().err
