"""What the code around the GPU's kernels must do for them. It is checked on the CPU, with stand-ins for CUDA."""

import numpy as np
import pytest
import torch
from random_models import batch_of, random_model, random_sentences

import tolka
from tolka import hardware
from tolka.backends.torch.module import TransformerModule
from tolka.translation.engines import Choice, choose_backend


def forward(module):
    random = np.random.default_rng(0)
    return module(*(batch_of(random_sentences(random, lengths)) for lengths in ([40, 9], [7, 22])))


@pytest.mark.parametrize("settings", [{"positions": "t5"}, {"positions": "xl"}, {"encoder.attention": "window"}])
def test_attention_with_a_mask_gives_the_same_without_the_fused_kernel(settings, monkeypatch):
    module, fused = (
        TransformerModule(*random_model(**settings)).eval(),
        torch.nn.functional.scaled_dot_product_attention,
    )
    expected = forward(module)

    def without_float_masks(queries, keys, values, mask, *given, **named):
        assert mask is None or mask.dtype == torch.bool
        return fused(queries, keys, values, mask, *given, **named)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", without_float_masks)
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    torch.testing.assert_close(forward(module), expected, atol=1e-4, rtol=1e-4)


def test_chunks_do_not_read_the_generator_in_translation(monkeypatch):
    module = TransformerModule(*random_model(feed_forward_chunk=4)).eval()
    expected = forward(module)
    monkeypatch.setattr(torch, "get_rng_state", lambda: pytest.fail("a graph's capture forbids this"))
    with torch.no_grad():
        torch.testing.assert_close(forward(module), expected)


def test_without_a_c_compiler_a_gpu_takes_the_torch_back_end(monkeypatch, tmp_path):
    monkeypatch.setattr(hardware, "find_spec", lambda name: True)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    models = [random_model()[0].config]
    assert choose_backend(models, "cuda:0") == Choice("torch", "float32", "cuda:0")
    with pytest.raises(tolka.TolkaError, match="gcc or clang"):
        choose_backend(models, "cuda:0", precision="bfloat16")
