"""The model against `torch.nn.Transformer` and the 2017 paper."""

import math

import numpy as np
import pytest
import torch
from random_models import batch_of, random_model, random_sentences
from torch import nn

from tolka.backends.torch.module import TransformerModule
from tolka.config.resolve import resolve_settings
from tolka.model.assembly import assemble


def paper_sinusoids(length, width):
    return torch.tensor(
        [
            [(math.cos if i % 2 else math.sin)(position / 10000 ** (i // 2 * 2 / width)) for i in range(width)]
            for position in range(length)
        ]
    )


def as_torch_transformer(ours):
    """`nn.Transformer`'s parameters in terms of ours, so that gradients flow back to the same leaves."""
    theirs = {}
    for stack, sublayers in {"encoder": ["self_attention"], "decoder": ["self_attention", "cross_attention"]}.items():
        for kind, norm_kind in (("weight", "gain"), ("bias", "bias")):
            for depth in range(2):
                our, their = f"{stack}.{depth}", f"{stack}.layers.{depth}"
                theirs[f"{their}.self_attn.in_proj_{kind}"] = ours[f"{our}.self_attention.query_key_value.{kind}"]
                theirs[f"{their}.self_attn.out_proj.{kind}"] = ours[f"{our}.self_attention.out.{kind}"]
                theirs[f"{their}.linear1.{kind}"] = ours[f"{our}.feed_forward.hidden.{kind}"]
                theirs[f"{their}.linear2.{kind}"] = ours[f"{our}.feed_forward.out.{kind}"]
                for number, sublayer in enumerate([*sublayers, "feed_forward"], 1):
                    theirs[f"{their}.norm{number}.{kind}"] = ours[f"{our}.{sublayer}.norm.{norm_kind}"]
                if stack == "decoder":
                    blocks = [ours[f"{our}.cross_attention.{block}.{kind}"] for block in ("query", "key_value")]
                    theirs[f"{their}.multihead_attn.in_proj_{kind}"] = torch.cat(blocks)
                    theirs[f"{their}.multihead_attn.out_proj.{kind}"] = ours[f"{our}.cross_attention.out.{kind}"]
            if f"{stack}.norm.gain" in ours:
                theirs[f"{stack}.norm.{kind}"] = ours[f"{stack}.norm.{norm_kind}"]
    return theirs


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@pytest.mark.parametrize("residual", ["post", "pre"])
@pytest.mark.parametrize("training", [False, True], ids=["torch attention", "unpadded attention"])
def test_equals_torch_transformer_forward_and_backward(residual, training):
    width = 64
    module = TransformerModule(*random_model(width=width, residual=residual)).train(training)
    ours = dict(module.named_parameters())
    random = np.random.default_rng(1)
    sources, targets = random_sentences(random, [7, 1, 33, 16]), random_sentences(random, [5, 17, 1, 32])

    reference = nn.Transformer(width, 2, 2, 2, 48, dropout=0.0, batch_first=True, norm_first=residual == "pre")
    if residual == "post":  # The paper has no norm after the last layer's own.
        reference.encoder.norm = reference.decoder.norm = None
    source, target = (
        nn.utils.rnn.pad_sequence([torch.tensor(each) for each in side], batch_first=True, padding_value=-1)
        for side in (sources, targets)
    )
    table = ours["embedding.weight"]
    inputs = tuple(table[side] * width**0.5 + paper_sinusoids(side.shape[1], width) for side in (source, target))
    masks = {
        "tgt_mask": torch.ones(32, 32, dtype=torch.bool).triu(1),
        "src_key_padding_mask": source < 0,
        "memory_key_padding_mask": source < 0,
    }
    hidden = torch.func.functional_call(reference, as_torch_transformer(ours), inputs, masks, strict=True)
    expected = hidden[target >= 0] @ table.T
    actual = module.logits(batch_of(sources, row_multiple=8), batch_of(targets, row_multiple=8))[: len(expected)]

    torch.testing.assert_close(actual, expected, atol=2e-5, rtol=1e-5)
    direction = torch.from_numpy(random.normal(size=expected.shape).astype(np.float32)) / 10
    gradients = [torch.autograd.grad(logits, list(ours.values()), direction) for logits in (actual, expected)]
    torch.testing.assert_close(*(dict(zip(ours, each, strict=True)) for each in gradients), atol=1e-4, rtol=1e-4)


def test_bfloat16_gradients_point_the_same_way_as_float32():
    module = TransformerModule(*random_model(width=64, residual="pre"))
    random = np.random.default_rng(2)
    source, target = (batch_of(random_sentences(random, [9, 20, 3]), 64) for _ in range(2))

    def gradient(narrow):
        with torch.autocast("cpu", torch.bfloat16, enabled=narrow):
            loss = module.logits(source, target)[:32].float().logsumexp(1).sum()
        return torch.cat([each.flatten() for each in torch.autograd.grad(loss, list(module.parameters()))])

    assert 0.995 < torch.cosine_similarity(gradient(True), gradient(False), dim=0) < 1


@pytest.mark.parametrize(("preset", "width"), [("base", 512), ("big", 1024)])
def test_paper_presets_have_the_parameters_that_their_shapes_imply(preset, width):
    attention, feed_forward, norm = 4 * (width + 1) * width, 8 * width**2 + 5 * width, 2 * width
    layers = 6 * (attention + feed_forward + 2 * norm) + 6 * (2 * attention + feed_forward + 3 * norm)
    parameters = assemble(resolve_settings(preset, {}).model).parameters()
    assert sum(math.prod(parameter.shape) for parameter in parameters) == layers + 37000 * width
