"""Each variant against an independent implementation: transformers', PyTorch's, or the definition as a plain loop."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from random_models import batch_of, random_model, random_sentences
from torch.nn import functional
from transformers.models.bloom.modeling_bloom import build_alibi_tensor
from transformers.models.llama.modeling_llama import LlamaAttention, LlamaRotaryEmbedding
from transformers.models.longformer.modeling_longformer import LongformerSelfAttention
from transformers.models.reformer.modeling_reformer import LSHSelfAttention
from transformers.models.xlnet.modeling_xlnet import XLNetModel

from tolka.backends.torch.attention import softmax
from tolka.backends.torch.attention.scores import scores
from tolka.backends.torch.batch_norm import BatchMoments
from tolka.backends.torch.dropout import Dropout
from tolka.backends.torch.module import TransformerModule, full_pass
from tolka.backends.torch.operations import TorchOperations
from tolka.backends.torch.reversible import repeatable
from tolka.backends.torch.unpadded import UnpaddedOperations
from tolka.config.model import ModelConfig
from tolka.model.assembly import assemble
from tolka.model.positions.sinusoidal import sinusoids
from tolka.model.transformer import Transformer

WIDTH = 32


class Probe:
    """The first self-attention of a stack on a random input, without its norm, residual and output matrix."""

    def __init__(self, stack, length, operations=TorchOperations, **settings):
        self.model, weights = random_model(**{"max_length": 256, **settings})
        self.weights = {name: torch.tensor(value, requires_grad=True) for name, value in weights.items()}
        self.layer, self.prefix = getattr(self.model, f"{stack}_layers")[0][0], f"{stack}.0.self_attention."
        self.x = torch.randn(length, WIDTH, generator=torch.Generator().manual_seed(0)).requires_grad_()
        # A longer neighbour comes first, so that padding is in play.
        rows, batch = torch.cat([torch.ones(length + 70, WIDTH), self.x]), batch_of([[0] * (length + 70), [0] * length])
        ops = operations(self.weights)
        self.result = sum(branch(ops, rows, None, batch) for branch in self.layer.branches)[length + 70 :]

    def __getitem__(self, name):
        return self.weights[self.prefix + name]

    def projected(self, branch=""):
        """Queries, keys and values as [heads, tokens, features]."""
        rows = functional.linear(self.x, self[f"{branch}query_key_value.weight"], self[f"{branch}query_key_value.bias"])
        return rows.unflatten(1, (3, self.model.config.heads, -1)).permute(1, 2, 0, 3)

    def load(self, layers, branch=""):
        """Copy the stacked projections into theirs."""
        for kind in ("weight", "bias")[: 1 + self.model.config.bias]:
            blocks = self[f"{branch}query_key_value.{kind}"].split([layer.out_features for layer in layers])
            for layer, block in zip(layers, blocks, strict=True):
                getattr(layer, kind).data = block.detach()

    def check(self, expected):
        expected = expected.transpose(0, 1).flatten(1) if expected.dim() == 3 else expected
        torch.testing.assert_close(self.result, expected, atol=2e-5, rtol=1e-4)
        direction = torch.randn(expected.shape, generator=torch.Generator().manual_seed(1))
        gradients = (torch.autograd.grad(each, self.x, direction) for each in (self.result, expected))
        torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


def masked(scores, visible):
    return scores.masked_fill(~visible, -math.inf).softmax(dim=-1)


def earlier(length):
    return torch.ones(length, length, dtype=torch.bool).tril()


both_kernels = pytest.mark.parametrize("operations", [TorchOperations, UnpaddedOperations])


@both_kernels
@pytest.mark.parametrize("key_value_heads", [4, 2, 1])
def test_rope_and_grouped_heads_equal_llama(key_value_heads, operations):
    shape = {"heads": 4, "head_width": 16, "key_value_heads": key_value_heads}
    probe = Probe("decoder", 21, operations, positions="rope", bias=False, **shape)
    config = transformers.LlamaConfig(
        hidden_size=WIDTH, num_attention_heads=4, num_key_value_heads=key_value_heads, head_dim=16
    )
    config._attn_implementation = "eager"
    theirs = LlamaAttention(config, 0)
    probe.load([theirs.q_proj, theirs.k_proj, theirs.v_proj])
    theirs.o_proj = torch.nn.Identity()
    angles = LlamaRotaryEmbedding(config)(probe.x, torch.arange(21)[None])
    probe.check(theirs(probe.x[None], angles, torch.where(earlier(21), 0, -math.inf)[None, None])[0][0])


@both_kernels
@pytest.mark.parametrize("heads", [4, 6, 11])
def test_alibi_equals_bloom(heads, operations):
    probe = Probe("decoder", 19, operations, positions="alibi", heads=heads, head_width=16)
    q, k, v = probe.projected()
    probe.check(masked(q @ k.mT / 4 + build_alibi_tensor(torch.ones(1, 19), heads, torch.float32), earlier(19)) @ v)


def test_alibi_in_the_encoder_is_the_same_both_ways():
    probe = Probe("encoder", 19, positions="alibi")
    (q, k, v), distance = probe.projected(), (torch.arange(19)[:, None] - torch.arange(19)).abs()
    probe.check((q @ k.mT / 4 - torch.tensor([2**-4, 2**-8])[:, None, None] * distance).softmax(dim=-1) @ v)


@pytest.mark.parametrize("stack", ["encoder", "decoder"])
@pytest.mark.parametrize("numbers_at_once", [2**24, 2**14], ids=["whole", "a few queries at a time"])
def test_xl_positions_equal_xlnet(stack, numbers_at_once, monkeypatch):
    monkeypatch.setattr(softmax, "_NUMBERS_AT_ONCE", numbers_at_once)
    probe = Probe(stack, 17, positions="xl")
    xlnet = XLNetModel(transformers.XLNetConfig(vocab_size=5, d_model=WIDTH, n_layer=1, n_head=2, d_inner=4)).eval()
    theirs = xlnet.layer[0].rel_attn
    theirs.r_w_bias.data, theirs.r_r_bias.data = probe["content_bias"].detach(), probe["distance_bias"].detach()
    r = (xlnet.relative_positional_encoding(17, 17, 1) @ probe["relative_keys.weight"].T).unflatten(2, (2, -1))
    hidden = (~earlier(17)).float()[:, :, None, None] if stack == "decoder" else None
    q, k, v = (each.transpose(0, 1)[:, None] for each in probe.projected())
    probe.check(theirs.rel_attn_core(q, k, v, r, attn_mask=hidden).flatten(1))


@pytest.mark.parametrize("global_tokens", [0, 1, 3])
def test_window_equals_longformer(global_tokens):
    settings = {"encoder.attention": "window", "encoder.window": 5, "encoder.global_tokens": global_tokens}
    probe = Probe("encoder", 150, **settings)
    config = transformers.LongformerConfig(hidden_size=WIDTH, num_attention_heads=2, attention_window=[10])
    theirs, is_global = LongformerSelfAttention(config, 0).eval(), torch.arange(150)[None] < global_tokens
    probe.load([theirs.query, theirs.key, theirs.value])
    if global_tokens:
        probe.load([theirs.query_global, theirs.key_global, theirs.value_global], "global.")
    mask = is_global * torch.finfo(torch.float32).max
    probe.check(theirs(probe.x[None], mask, torch.zeros_like(is_global), is_global, bool(global_tokens))[0][0])


def test_the_decoders_window_and_local_branch_equal_masked_attention():
    settings = {"decoder.attention": "window", "decoder.window": 9, "decoder.local_window": 2}
    probe = Probe("decoder", 140, **settings, **{"decoder.global_tokens": 2})
    (q, k, v), (local_q, local_k, local_v) = probe.projected(), probe.projected("local.")
    window = earlier(140).triu(-9) | (earlier(140) & (torch.arange(140) < 2))
    probe.check(masked(q @ k.mT / 4, window) @ v + masked(local_q @ local_k.mT / 4, earlier(140).triu(-2)) @ local_v)


@pytest.mark.parametrize(("length", "rounds"), [(48, 1), (48, 3), (43, 2), (7, 2)])
def test_lsh_equals_reformer(length, rounds):
    settings = {"encoder.attention": "lsh", "lsh_chunk": 8, "lsh_rounds": rounds, "lsh_buckets": 6, "bias": False}
    probe = Probe("encoder", length, **settings)
    shape = {"hidden_size": WIDTH, "num_attention_heads": 2, "attention_head_size": 16}
    config = transformers.ReformerConfig(**shape, lsh_attn_chunk_length=8, num_hashes=rounds, num_buckets=6)
    theirs, spare = LSHSelfAttention(config, 0).eval(), -length % 8
    probe.load([theirs.query_key, theirs.value])
    with pytest.MonkeyPatch.context() as patch:  # Their random rotations become ours.
        patch.setattr(torch, "randn", lambda *_, **__: torch.tensor(probe.layer.branches[0].site.hashing.rotations))
        real = torch.arange(length + spare)[None] < length
        expected = theirs(functional.pad(probe.x, (0, 0, 0, spare))[None], real).hidden_states
    probe.check(expected[0, :length])


@pytest.mark.parametrize("stack", ["encoder", "decoder"])
@pytest.mark.parametrize("positions", ["none", "rope"])
def test_linear_attention_equals_its_n_by_n_form(stack, positions):
    probe = Probe(stack, 150, positions=positions, **{f"{stack}.attention": "linear"})
    q, k, v = probe.projected()
    q, k, visible = functional.elu(q) + 1, functional.elu(k) + 1, earlier(150) | (stack == "encoder")
    angles = torch.arange(150)[:, None] * 10000 ** (-torch.arange(8) / 8) * (positions == "rope")
    turned_q, turned_k = (torch.complex(*x.chunk(2, dim=-1)) * torch.exp(1j * angles) for x in (q, k))
    probe.check(((turned_q @ turned_k.mH).real * visible) @ v / ((q @ k.mT) * visible).sum(dim=-1, keepdim=True))


@pytest.mark.parametrize("stack", ["encoder", "decoder"])
def test_additive_attention_equals_the_loop(stack):
    probe = Probe(stack, 6, **{f"{stack}.attention": "additive"})
    (q, k, v), w, rows = probe.projected(), probe["score_weight"], []
    for i in range(6):
        for head in range(2):
            seen = 6 if stack == "encoder" else i + 1
            scores = torch.stack([w[head] @ torch.tanh(q[head, i] + k[head, j]) for j in range(seen)])
            rows.append(scores.softmax(dim=0) @ v[head, :seen])
    probe.check(torch.cat(rows).view(6, WIDTH))


def gradients_of(model, weights, dropout=0.0, seed=0):
    """The hidden states of a fixed batch, and every weight's gradient."""
    random, tensors = np.random.default_rng(4), TransformerModule(model, weights).tensors()
    source, target = (batch_of(random_sentences(random, lengths)) for lengths in ([26, 9], [7, 22]))
    torch.manual_seed(seed)
    hidden = full_pass(model, TorchOperations(tensors, Dropout(dropout), dropout), source, target)
    hidden.backward(torch.from_numpy(random.normal(size=hidden.shape).astype(np.float32)))
    return hidden.detach(), {name: value.grad for name, value in tensors.items()}


def test_segments_with_unlimited_memory_equal_one_long_pass():
    model, weights = random_model(positions="xl", **{"decoder.segment": 5, "decoder.memory": 96})
    torch.testing.assert_close(gradients_of(model, weights)[0], gradients_of(*random_model(positions="xl"))[0])


def test_blocks_within_a_segment_change_nothing(monkeypatch):
    model, weights = random_model(**{"encoder.segment": 12, "decoder.segment": 8, "decoder.attention": "window"})
    expected = gradients_of(model, weights)
    monkeypatch.setattr(softmax, "_BLOCK", 2)
    torch.testing.assert_close(gradients_of(model, weights), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("memory", [0, 3, 9])
def test_segments_equal_xlnet_run_segment_by_segment(memory):
    """Two post-norm layers, with the gradient stopped at the memory."""
    settings = {"positions": "xl", "activation": "gelu", "encoder.segment": 6, "encoder.memory": memory}
    model, weights = random_model(**settings, bias=False)
    shape = {"d_model": WIDTH, "n_layer": 2, "n_head": 2, "d_inner": 48, "layer_norm_eps": 1e-5}
    xlnet = XLNetModel(transformers.XLNetConfig(vocab_size=5, mem_len=memory or None, **shape)).eval()
    ours = TransformerModule(model, weights).tensors()
    for depth, layer in enumerate(xlnet.layer):
        own = {name.split(".", 2)[2]: value.data for name, value in ours.items() if f"encoder.{depth}." in name}
        matrices = [*own["self_attention.query_key_value.weight"].chunk(3), own["self_attention.relative_keys.weight"]]
        for name, matrix in zip("qkvro", [*matrices, own["self_attention.out.weight"].T], strict=True):
            getattr(layer.rel_attn, name).data = matrix.T.reshape(WIDTH, 2, 16)
        for theirs, name in {
            layer.rel_attn.r_w_bias: "self_attention.content_bias",
            layer.rel_attn.r_r_bias: "self_attention.distance_bias",
            layer.rel_attn.layer_norm.weight: "self_attention.norm.gain",
            layer.ff.layer_1.weight: "feed_forward.hidden.weight",
            layer.ff.layer_2.weight: "feed_forward.out.weight",
            layer.ff.layer_norm.weight: "feed_forward.norm.gain",
        }.items():
            theirs.data = own[name]
    x, memories, outputs = torch.randn(22, WIDTH, generator=torch.Generator().manual_seed(0)).requires_grad_(), None, []
    for segment in x.split(6):
        result = xlnet(inputs_embeds=segment[None], mems=memories, use_mems=True)
        outputs.append(result.last_hidden_state[0])
        memories = result.mems if memory else None
    actual, ops, batch = x, TorchOperations(ours), batch_of([[0] * 22])
    for attention, feed_forward in model.encoder_layers:
        actual = attention(ops, actual, actual, batch)
        actual = feed_forward(ops, actual, actual)
    torch.testing.assert_close(actual, torch.cat(outputs), atol=2e-5, rtol=1e-4)
    direction = x.detach().flip(0)
    expected = torch.autograd.grad(torch.cat(outputs), [x, xlnet.layer[0].rel_attn.k], direction)
    x_gradient, stacked = torch.autograd.grad(
        actual, [x, ours["encoder.0.self_attention.query_key_value.weight"]], direction
    )
    torch.testing.assert_close(
        (x_gradient, stacked.chunk(3)[1].T.reshape(WIDTH, 2, 16)), expected, atol=2e-4, rtol=1e-3
    )


def test_reversible_layers_follow_reformers_equations():
    model, weights = random_model(residual="pre", reversible=True)
    ops, batch = TorchOperations(TransformerModule(model, weights).tensors()), batch_of([[3, 1, 4, 1, 5]])
    x1 = x2 = ops.embed(model.source_embedding, batch)
    for attention, feed_forward in model.encoder_layers:
        x1 = x1 + attention(ops, x2, torch.zeros_like(x2), batch)
        x2 = x2 + feed_forward(ops, x1, torch.zeros_like(x1))
    expected = model.memories(ops, ops.norm(model.encoder_norm, x1 + x2), batch)
    torch.testing.assert_close(model.encode(ops, batch)[0].rows, expected[0].rows)


class PlainlySeeded(Transformer):
    """Keeps its activations, and draws the masks of a reversing pass."""

    def run_reversibly(self, ops, sublayers, x):
        return super().run_reversibly(ops, list(map(repeatable, sublayers)), x)


@pytest.mark.parametrize("settings", [{}, {"decoder.groups": 1, "feed_forward_chunk": 8, "encoder.segment": 8}])
def test_reversing_equals_plain_autograd_under_dropout(settings, monkeypatch):
    model, weights = random_model(residual="pre", reversible=True, **settings)
    actual = gradients_of(model, weights, dropout=0.2)
    monkeypatch.setattr("tolka.backends.torch.module.Reversing", lambda model: PlainlySeeded(**vars(model)))
    torch.testing.assert_close(actual, gradients_of(model, weights, dropout=0.2), atol=2e-4, rtol=1e-3)
    assert not torch.allclose(actual[0], gradients_of(model, weights, dropout=0.2, seed=1)[0], atol=0.01)


def saved_numbers(length=20, **settings):
    """How many activations a training pass keeps for its backward pass, and the size of the largest."""
    module, sizes = TransformerModule(*random_model(max_length=4096, **settings)), [0]
    weights = {value.data_ptr() for value in module.parameters()}

    def note(x):
        sizes.append(0 if x.data_ptr() in weights else x.numel())
        return x

    with torch.autograd.graph.saved_tensors_hooks(note, lambda x: x):
        module(batch_of([[1] * length]), batch_of([[1] * length]))
    return sum(sizes), max(sizes)


def test_what_reversible_layers_keep_does_not_grow_with_depth():
    def kept(layers, reversible):
        return saved_numbers(
            residual="pre", reversible=reversible, encoder={"layers": layers}, decoder={"layers": layers}
        )

    assert kept(1, True) == kept(6, True)
    assert kept(6, False)[0] > 4 * kept(1, False)[0]


def test_chunked_feed_forward_gives_the_same_and_keeps_no_hidden_units():
    chunked, whole = (gradients_of(*random_model(gated=True, feed_forward_chunk=rows)) for rows in (4, None))
    torch.testing.assert_close(chunked, whole, atol=1e-4, rtol=1e-4)
    assert saved_numbers(feed_forward=999, feed_forward_chunk=4)[1] < 4 * 999 < saved_numbers(feed_forward=999)[1]


@pytest.mark.parametrize(
    "settings",
    [
        {"encoder.attention": "window", "decoder.attention": "window", "positions": "t5"},
        {"encoder.attention": "lsh", "decoder.attention": "linear", "positions": "rope"},
        {"encoder.attention": "linear", "decoder.segment": 32},
        {},
    ],
    ids=["window", "lsh", "linear", "dense"],
)
def test_long_inputs_never_build_an_n_by_n_array(settings):
    class Largest(torch.utils._python_dispatch.TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            result = function(*arguments, **(options or {}))
            self.size = max(self.size, result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    shape = {"encoder.layers": 1, "decoder.layers": 1, "max_length": 2048}
    module, batch = TransformerModule(*random_model(**shape, **settings)), batch_of([[1] * 2048])
    with Largest() as largest:
        module(batch, batch).sum().backward()
    assert 2048 < largest.size <= 2048 * 512


def test_shared_layers_equal_an_untied_copy_whose_gradients_sum():
    depths = {"encoder.layers": 3, "decoder.layers": 4}
    model, weights = random_model(**depths, **{"encoder.groups": 1, "decoder.groups": 2})
    untied = random_model(**depths)[0]

    def original(name):
        stack, depth, *rest = name.split(".")
        return ".".join([stack, str(int(depth) // 2 * (stack == "decoder")), *rest]) if depth.isdigit() else name

    hidden, gradients = gradients_of(model, weights)
    expected, parts = gradients_of(untied, {each.name: weights[original(each.name)] for each in untied.parameters()})
    torch.testing.assert_close(hidden, expected)
    sums = {name: sum(part for copy, part in parts.items() if original(copy) == name) for name in gradients}
    torch.testing.assert_close(gradients, sums, atol=1e-4, rtol=1e-4)


def test_a_factorised_embedding_equals_the_product_of_its_factors():
    plain = {"positions": "rope", "scale_embeddings": False, "bias": False}
    model, weights = random_model(embedding_width=8, **plain)
    wide = random_model(source_vocabulary_size=91, tie_embeddings=False, **plain)[0]
    table = weights["embedding.weight"]
    products = {
        "source_embedding.weight": table @ weights["encoder.embedding_projection.weight"].T,
        "embedding.weight": table @ weights["decoder.embedding_projection.weight"].T,
        "output.weight": table @ weights["decoder.output_projection.weight"],
    }
    batch, modules = (
        batch_of([[3, 1, 4, 1, 5]]),
        (TransformerModule(model, weights), TransformerModule(wide, weights | products)),
    )
    torch.testing.assert_close(*(module.logits(batch, batch) for module in modules), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("stack", ["encoder", "decoder"])
def test_batch_norm_equals_pytorchs_on_the_real_rows(stack):
    model, weights = random_model(norm="batch", residual="pre")
    ours, theirs = TransformerModule(model, weights).tensors(), torch.nn.BatchNorm1d(WIDTH)
    names = {"weight": "gain", "bias": "bias", "running_mean": "mean", "running_var": "variance"}
    theirs.load_state_dict({key: ours[f"{stack}.norm.{name}"] for key, name in names.items()}, strict=False)
    x, moments = 3 * torch.randn(16, WIDTH, generator=torch.Generator().manual_seed(0)) + 1, BatchMoments(11, 11)
    actual = TorchOperations(ours, moments=moments).norm(getattr(model, f"{stack}_norm"), x)
    by_running, by_batch = theirs.eval()(x[:11]), theirs.train()(x[:11])
    torch.testing.assert_close(actual[:11], by_batch if stack == "encoder" else by_running)
    moments.update(ours)
    for key in ("running_mean", "running_var"):
        torch.testing.assert_close(ours[f"{stack}.norm.{names[key]}"], getattr(theirs, key))


def test_rms_norm_equals_pytorchs():
    model, weights = random_model(norm="rms", residual="pre")
    ours, theirs = TransformerModule(model, weights).tensors(), torch.nn.RMSNorm(WIDTH, eps=1e-5)
    theirs.weight, x = ours["encoder.norm.gain"], torch.linspace(-1, 3, 4 * WIDTH).view(4, -1)
    torch.testing.assert_close(TorchOperations(ours).norm(model.encoder_norm, x), theirs(x))


def test_deepnorm_has_the_papers_constants():
    """For 6 + 6 layers, from the formulas of Wang et al. 2022."""
    config = ModelConfig(vocabulary_size=9, width=128, feed_forward=128)
    deep = assemble(ModelConfig(vocabulary_size=9, width=128, feed_forward=128, residual="deepnorm"))
    torch.manual_seed(0)
    plain = TransformerModule(assemble(config)).tensors()
    torch.manual_seed(0)
    scaled = TransformerModule(deep).tensors()
    ops, x = TorchOperations(scaled), torch.linspace(-1, 3, 256).view(2, 128).sin()
    for stack, alpha, beta in (("encoder", 1.4179, 0.4970), ("decoder", 2.0598, 0.3433)):
        for name, scales in {
            "self_attention.query_key_value": (1, 1, beta),
            "self_attention.out": (beta,),
            "feed_forward.hidden": (beta,),
            "feed_forward.out": (beta,),
            **({"cross_attention.query": (1,), "cross_attention.key_value": (1, beta)} if stack == "decoder" else {}),
        }.items():
            ours, theirs = (each[f"{stack}.2.{name}.weight"].view(len(scales), -1) for each in (scaled, plain))
            assert (ours.norm(dim=1) / theirs.norm(dim=1)).tolist() == pytest.approx(scales, abs=2e-4)
        hidden, out = (scaled[f"{stack}.0.feed_forward.{name}.weight"] for name in ("hidden", "out"))
        expected = functional.layer_norm(alpha * x + (x @ hidden.T).relu() @ out.T, [128])
        torch.testing.assert_close(getattr(deep, f"{stack}_layers")[0][-1](ops, x, x), expected, atol=1e-4, rtol=1e-4)


def test_init_scale_multiplies_the_matrices_alone():
    def initial(scale):
        torch.manual_seed(0)
        return TransformerModule(random_model(init_scale=scale, positions="xl")[0]).tensors()

    plain, scaled = initial(1), initial(3)
    for each in random_model(positions="xl")[0].parameters():
        torch.testing.assert_close(scaled[each.name], plain[each.name] * (3 if each.role == "matrix" else 1))


def test_sinusoids_are_unique_and_shift_linearly():
    table = sinusoids(np.arange(2000), 64, "interleaved").astype(np.float64)
    distances = 64 - 2 * table @ table.T  # Squared: each row's own length is the root of 32.
    assert distances[~np.eye(2000, dtype=bool)].min() > 1
    for shift in (1, 37):  # One rotation for each pair of features, whatever the position.
        pairs = table[:, 1::2] + 1j * table[:, ::2]
        np.testing.assert_allclose(pairs[shift:], pairs[:-shift] * pairs[shift], atol=1e-5)


@pytest.mark.parametrize("head_width", [16, 256])
def test_the_variance_of_a_dot_product_is_its_width_and_scaling_undoes_that(head_width):
    site = random_model(heads=1, head_width=head_width)[0].encoder_layers[0][0].branches[0].site
    unscaled = (
        random_model(heads=1, head_width=head_width, scale_attention=False)[0].encoder_layers[0][0].branches[0].site
    )
    ops, batch = TorchOperations({}), batch_of([[0] * 400])
    q, rest = ops.split(torch.randn(400, 3 * head_width, generator=torch.Generator().manual_seed(0)), head_width)
    heads = ops.heads(site, q, batch, ops.remember(site, rest, batch))
    assert scores(heads).var() == pytest.approx(1, rel=0.1)
    assert scores(replace(heads, site=unscaled)).var() == pytest.approx(head_width, rel=0.1)
