"""What `--init` starts from: parts, settings, extended vocabularies and routes."""

import logging
import random
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
import transformers
from checkpoints import CHECKPOINTS, CORPUS, FORMAT_1, checkpoint, languages
from conftest import T5_SMALL
from oracles import SENTENCES
from random_models import full_pass, random_model

import tolka
from tolka.config.decoding import DecodingConfig
from tolka.config.resolve import resolve_settings
from tolka.errors import TolkaError
from tolka.store.folder import write_folder
from tolka.store.load import load_model
from tolka.text.languages import choose_direction, describe_routes
from tolka.text.tokenizer import is_byte, pieces_of
from tolka.training.start import load_start
from tolka.training.start.parts import select
from tolka.training.start.subwords import LEAST_COUNT, learn_merges
from tolka.translation.framing import Framing

GREEK = [
    "Ο σταθμός είναι πίσω από την παλιά αγορά.",
    "Την Κυριακή ψήσαμε ψωμί, και κανείς δεν ήθελε να φύγει.",
    "Η αλεπού πηδά πάνω από το σκυλί.",
]
COVERED = list(zip(CORPUS[:3], CORPUS[3:], strict=True))
TO_GREEK = list(zip(CORPUS[:3], GREEK, strict=True)) * 12
# Once each, and so too rare for subwords. The last has an accent that normalisation joins to its letter.
RARE = [("A sign reads 龘 or 🚒.", "Öl {ŋ} cafe\u0301")]
MODELS = [*CHECKPOINTS, "tolka"]


@pytest.fixture
def folder(tmp_path_factory):
    return lambda name: FORMAT_1 if name == "tolka" else checkpoint(name, tmp_path_factory)


def codes(name):
    return ("en", "de") if name == "tolka" or None in languages(name) else languages(name)


def start(init, pairs=COVERED, directions=(("en", "de"),), **overrides):
    overrides = {name.replace("__", "."): value for name, value in overrides.items()}
    return load_start(str(init), resolve_settings("tiny", overrides), overrides, directions, lambda: iter(pairs), 1)


def framing(model, source, target):
    return Framing(model.manifest, choose_direction(model.manifest.routes, source, target))


def framed(model, source, target):
    """The pieces around an empty source, and those that the decoder is given before it writes."""
    marks = framing(model, source, target)
    given = marks.start, *marks.opening
    return list(map(model.source_tokenizer.piece, marks.source([]))), list(map(model.target_tokenizer.piece, given))


def covers(tokenizer, text):
    return not any(token == tokenizer.unknown or is_byte(tokenizer.piece(token)) for token in tokenizer.encode(text))


def logits(model, source, target):
    return full_pass(model.transformer, model.weights, [source], [target])


def test_parts_divide_the_model():
    model, weights = random_model(positions="learned", residual="pre", tie_embeddings=False, source_vocabulary_size=7)
    halves = [select(model, part) for part in ("embeddings", "encoder", "decoder")]
    assert sorted(name for half in halves for name in half) == sorted(weights) == sorted(select(model, "all"))
    assert halves[0] == {"embedding.weight", "source_embedding.weight", "output.weight"}
    assert select(model, "attention") == select(model, "self_attention, decoder.cross_attention")
    assert select(model, "decoder.1") == select(model, "decoder.1.attention,decoder.1.feed_forward")
    rest = set(weights) - select(model, "embeddings,positions,attention,feed_forward")
    assert rest == {f"{stack}.norm.{kind}" for stack in ("encoder", "decoder") for kind in ("gain", "bias")}
    assert rest < select(model, "norms")
    assert all(len(weights[name].shape) == 1 for name in select(model, "norms"))
    assert select(model, "") == set()


@pytest.mark.parametrize("part", ["atention", "encoder.2", "encoder.cross_attention", "positions"])
def test_a_part_that_matches_nothing_lists_the_choices(part):
    with pytest.raises(TolkaError, match=rf"'{part}'.*feed_forward.*encoder\.0 to encoder\.1"):
        select(random_model()[0], f"norms,{part}")


def test_only_the_named_parts_are_carried_and_the_vocabulary_is_then_new(folder):
    old = load_model(folder("marian with two vocabularies"))
    model = start(old.folder, TO_GREEK, [("en", "el")], finetune__carry="attention", model__feed_forward=24).model
    assert set(model.weights) == select(old.transformer, "attention")
    assert all(np.array_equal(model.weights[name], old.weights[name]) for name in model.weights)
    config = model.manifest.model
    assert config.stack_feed_forward("encoder") == config.stack_feed_forward("decoder") == 24
    assert (config.vocabulary_size, config.source_vocabulary_size) == (model.target_tokenizer.size, None)
    assert model.target_tokenizer.piece(model.manifest.tokens.end) == "</s>"
    assert not any(is_byte(model.target_tokenizer.piece(token)) for token in model.target_tokenizer.encode(GREEK[0]))


@pytest.mark.parametrize(
    ("carry", "name", "value"),
    [
        ("embeddings", "model.width", 64),
        ("attention", "model.heads", 2),
        ("all", "model.activation", "relu"),
        ("all", "model.decoder.layers", 2),
        ("all", "model.max_length", 200),
        ("encoder.0", "model.residual", "pre"),
        ("all", "vocabulary.size", 500),
        ("all", "finetune.freeze", "encodr"),
    ],
)
def test_settings_that_contradict_the_start_are_refused(folder, carry, name, value):
    with pytest.raises(TolkaError, match=value if name == "finetune.freeze" else name):
        start(folder("bart"), finetune__carry=carry, **{name: value})


def test_settings_that_agree_or_touch_nothing_carried_apply(folder):
    changes = {"model.width": "32", "model.decoder.layers": 1, "model.encoder.layers": 3, "model.max_length": 200}
    model = start(folder("marian"), finetune__carry="embeddings,encoder,decoder.0", **changes).model
    assert model.manifest.model.max_length == 200
    assert select(model.transformer, "all") - set(model.weights) == select(model.transformer, "encoder.2")


@pytest.mark.parametrize("name", ["marian", "bart", "mbart-25 json", "m2m100", "t5", "tolka"])
def test_covered_text_changes_nothing(folder, name):
    old, begun = load_model(folder(name)), start(folder(name), COVERED, [codes(name)])
    assert begun.first_new_rows == {}
    assert begun.model.manifest.model == old.manifest.model
    assert begun.model.manifest.routes == old.manifest.routes or name == "bart"
    assert pieces_of(begun.model.target_tokenizer) == pieces_of(old.target_tokenizer)


@pytest.mark.parametrize("name", MODELS)
def test_extension_spells_everything_and_keeps_what_there_was(folder, name):
    pairs = [*TO_GREEK, *[pair[::-1] for pair in TO_GREEK], *RARE]
    old, begun = load_model(folder(name)), start(folder(name), pairs, [codes(name)])
    new, chance = begun.model, random.Random(0)
    for side, before, after in (
        (0, old.source_tokenizer, new.source_tokenizer),
        (1, old.target_tokenizer, new.target_tokenizer),
    ):
        assert pieces_of(after)[: before.size] == pieces_of(before)
        assert not any(after.unknown in after.encode(pair[side]) for pair in pairs)
        for text in GREEK:
            tokens = after.encode(text)
            assert after.decode(tokens) == text
            assert len(tokens) < 0.7 * len(text)
            assert set(tokens).isdisjoint(after.non_text_tokens())
        spellable = [each for each in sorted(set("".join(CORPUS))) if covers(before, each)]
        noise = ["".join(chance.choices(spellable, k=6)) for _ in range(100)]
        covered = [text for text in CORPUS + SENTENCES + noise if covers(before, text)]
        assert covered and list(map(after.encode, covered)) == list(map(before.encode, covered))

    rows = old.manifest.model.vocabulary_size
    assert begun.first_new_rows["embedding.weight"] == rows
    assert set(begun.first_new_rows) == select(old.transformer, "embeddings")
    spare = range(old.target_tokenizer.size, rows)
    assert {*old.target_tokenizer.non_text_tokens(), *spare} <= set(new.target_tokenizer.non_text_tokens())
    source, target = (chance.choices(range(11), k=9) for _ in range(2))
    expected, actual = logits(old, source, target), logits(new, source, target)
    np.testing.assert_allclose(actual[:, :rows], expected, atol=1e-5)
    assert (actual[:, rows:].max(axis=1) < expected.max(axis=1)).all()
    new_rows = new.weights["embedding.weight"][rows:]
    assert len(np.unique(new_rows, axis=0)) > 0.7 * len(new_rows)


def test_a_rare_character_is_found_anywhere_in_a_long_corpus(folder):
    pairs = COVERED * 9000 + [("Wo?", "ψ")] + COVERED * 2000
    old, new = load_model(folder("t5")), start(folder("t5"), pairs).model
    assert pieces_of(new.target_tokenizer)[old.manifest.model.vocabulary_size :] == ["ψ"]


def test_the_number_of_subwords_can_be_limited(folder):
    rows = load_model(folder("t5")).manifest.model.vocabulary_size
    tokenizer = start(folder("t5"), TO_GREEK, finetune__new_subwords=5).model.target_tokenizer
    assert sum(len(piece) > 1 for piece in pieces_of(tokenizer)[rows:]) == 5


def test_a_few_stray_letters_get_no_subwords(folder):
    rows = load_model(folder("t5")).manifest.model.vocabulary_size
    tokenizer = start(folder("t5"), COVERED * 50 + [("oil", "Öl")] * 30).model.target_tokenizer
    assert pieces_of(tokenizer)[rows:] == ["Ö"]


def test_t5_small_learns_to_spell_the_capital_umlaut():
    old = load_model(T5_SMALL)
    new = start(T5_SMALL, [("Open the window.", "Öffnen Sie das Fenster."), ("oil", "das Öl")]).model
    tokens = new.target_tokenizer.encode("Öffnen Sie.")
    assert new.target_tokenizer.decode(tokens) == "Öffnen Sie."
    assert new.target_tokenizer.token("Ö") == 32128 == new.manifest.model.vocabulary_size - 1
    table = new.weights["embedding.weight"]
    nearest = (table[:-1] @ table[-1] / np.linalg.norm(table[:-1], axis=1)).argmax()
    assert old.target_tokenizer.piece(int(nearest)).lstrip("▁") == "ö"


def plain_merges(words, novel):
    """Counting every pair again after each merge."""
    words, novel, merges = {" ".join(word): count for word, count in words.items()}, set(novel), []
    while True:
        counts = Counter()
        for word, count in words.items():
            for pair in pairwise(word.split()):
                counts[pair] += count * bool(novel & set(pair))
        best = min(counts, key=lambda pair: (-counts[pair], pair), default=None)
        if counts[best] < LEAST_COUNT:
            return merges
        merges.append(best)
        novel.add("".join(best))
        spaced = " {}  {} ".format(*best), " {}{} ".format(*best)
        words = {f" {'  '.join(word.split())} ".replace(*spaced): count for word, count in words.items()}


@pytest.mark.parametrize("seed", range(5))
def test_merges_equal_those_of_plain_counting(seed):
    chance = random.Random(seed)
    words = {tuple(chance.choices("abαβγ", k=chance.randint(1, 8))): chance.randint(1, 9) for _ in range(150)}
    merges = learn_merges(words, set("αβγ"), 10_000)
    assert len(merges) > 20
    assert merges == plain_merges(words, "αβγ")


@pytest.mark.parametrize(
    ("name", "direction", "source", "target"),
    [
        ("marian with targets", ("en", "ell"), [">>ell<<", "</s>"], ["<pad>"]),
        ("marian with targets", ("fr", "nl"), [">>nld<<", "</s>"], ["<pad>"]),
        ("mbart-25", ("el", "de"), ["</s>", "el_XX"], ["de_DE"]),
        ("mbart-25 json", ("en", "el_GR"), ["</s>", "en_XX"], ["el_GR"]),
        ("mbart-50 json", ("en", "el"), ["en_XX", "</s>"], ["</s>", "el_XX"]),
        ("m2m100", ("eo", "la"), ["__eo__", "</s>"], ["</s>", "__la__"]),
        ("nllb", ("br", "ce"), ["bre_Latn", "</s>"], ["</s>", "che_Cyrl"]),
    ],
)
def test_a_new_language_gets_a_mark_like_the_others(folder, name, direction, source, target):
    old, new = load_model(folder(name)), start(folder(name), TO_GREEK, [direction]).model
    assert framed(new, *direction) == (source, target)
    assert framed(new, *codes(name)) == framed(old, *codes(name))
    for mark in {*source, *target}:
        token = new.source_tokenizer.token(mark)
        assert token in new.target_tokenizer.non_text_tokens()
        assert token not in new.source_tokenizer.encode(f"a {mark} b")


def test_t5_gets_a_prefix_for_a_new_direction(folder, caplog):
    with caplog.at_level(logging.INFO, "tolka"):
        model = start(folder("t5"), COVERED, [("en", "de-AT"), ("el", "pt-BR"), ("el", "pt-PT")]).model
    assert "adding the direction el to pt-BR" in caplog.text
    for direction, prefix in {
        ("en", "de"): "say it in de,",
        ("el", "pt-BR"): "translate Greek to Portuguese (pt-BR):",
        ("el", "pt-PT"): "translate Greek to Portuguese (pt-PT):",
    }.items():
        assert model.source_tokenizer.decode(framing(model, *direction).source([])) == prefix


@pytest.mark.parametrize("name", ["marian", "bart", "tolka"])
def test_a_model_without_marks_has_the_directions_that_it_is_trained_on(folder, name):
    opening = ["<s>"] if name == "bart" else []
    one = start(folder(name), COVERED, [("de", "en")]).model
    assert describe_routes(one.manifest.routes) == "de to en"
    assert framed(one, "de", "en")[0] == [*opening, "</s>"]
    both = start(folder(name), COVERED, [("en", "de"), ("de", "en")]).model
    assert [framed(both, None, code)[0] for code in ("de", "en")] == [
        [*opening, f">>{code}<<", "</s>"] for code in ("de", "en")
    ]


@pytest.mark.filterwarnings("ignore:Recommended")
@pytest.mark.parametrize("name", ["marian with two vocabularies", "bart", "nllb", "t5", "gated t5 json", "tolka"])
def test_transformers_cuts_text_as_the_extended_vocabulary_does(folder, tmp_path, name):
    model = start(folder(name), TO_GREEK, [("en", "grc")]).model
    write_folder(tmp_path / "extended", model)
    tolka.export(tmp_path / "extended", "hf", tmp_path / "hf")
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path / "hf")
    for text in GREEK:
        assert theirs(text_target=text, add_special_tokens=False).input_ids == model.target_tokenizer.encode(text)


@pytest.mark.parametrize("name", ["t5", "bart", "m2m100", "tolka"])
def test_a_fine_tuned_model_keeps_its_manner_when_it_is_extended_again(folder, tmp_path, name):
    directions = [("en", "de"), ("en", "grc"), ("en", "eo")]
    write_folder(tmp_path, start(folder(name), TO_GREEK, directions[:2]).model)
    at_once, in_turn = start(folder(name), TO_GREEK, directions).model, start(tmp_path, RARE, directions[2:]).model
    assert [framed(in_turn, *each) for each in directions] == [framed(at_once, *each) for each in directions]
    assert in_turn.target_tokenizer.encode(GREEK[0]) == load_model(tmp_path).target_tokenizer.encode(GREEK[0])
    assert in_turn.target_tokenizer.unknown not in in_turn.target_tokenizer.encode(RARE[0][1])


def test_a_summariser_loses_its_decoding_settings_and_a_translator_keeps_them(folder):
    assert load_model(folder("bart")).manifest.decoding.no_repeat_ngram == 3
    assert start(folder("bart"), decoding__beam="2").model.manifest.decoding == DecodingConfig(beam=2)
    decoding = start(folder("m2m100"), decoding__length_exponent=0.5).model.manifest.decoding
    assert (decoding.beam, decoding.length_exponent, decoding.max_length) == (5, 0.5, None)


def train(init, pairs, direction, tmp_path, steps, **settings):
    files = [tmp_path / f"corpus.{code}" for code in direction]
    for path, texts in zip(files, zip(*pairs, strict=True), strict=True):
        path.write_text("".join(f"{text}\n" for text in texts), "utf-8")
    settings = {"data.clean": False, "train.precision": "float32", "train.dropout": 0, **settings}
    return tolka.train(files, files, *direction, tmp_path / "out", init=init, steps=steps, settings=settings, threads=1)


@pytest.mark.parametrize(
    ("name", "direction"),
    [
        ("tolka", ("en", "el")),
        ("t5", ("en", "el")),
        ("marian untied", ("en", "el")),
        ("bart", ("en", "el")),
        ("mbart-25 json", ("en", "el")),
        ("m2m100", ("en", "grc")),
    ],
)
def test_a_model_learns_to_write_a_new_script(folder, tmp_path, name, direction):
    pairs = list(zip(["The fox.", "We baked bread."], ["Η αλεπού.", "Ψήσαμε ψωμί."], strict=True))
    fast = {
        "train.optimizer": "adam",
        "train.learning_rate": 0.03 if name == "t5" else 0.01,
        "train.warmup_steps": 5,
        "train.validate_every": 99,
    }
    result = train(folder(name), pairs * 12, direction, tmp_path, 40, **fast)
    assert result.steps == 40
    sources, targets = zip(*pairs, strict=True)
    results = tolka.Translator(result.folder, threads=1).translate(sources, *direction)
    assert tuple(each.text for each in results) == targets


@pytest.mark.parametrize(
    ("settings", "changing"),
    [({"finetune.freeze": "embeddings,encoder"}, "decoder"), ({"finetune.lora_rank": 2}, "attention,feed_forward")],
)
def test_fixed_weights_stay_while_new_rows_learn(folder, tmp_path, settings, changing):
    before = start(folder("t5"), TO_GREEK, [("en", "el")]).model
    after = load_model(train(folder("t5"), TO_GREEK, ("en", "el"), tmp_path, 4, **settings).folder)
    changed = {name for name in before.weights if not np.array_equal(before.weights[name], after.weights[name])}
    assert {"embedding.weight", "decoder.0.feed_forward.out.weight"} <= changed
    assert changed <= select(before.transformer, f"embeddings,{changing}")
    rows = load_model(folder("t5")).manifest.model.vocabulary_size
    assert np.array_equal(before.weights["embedding.weight"][:rows], after.weights["embedding.weight"][:rows])


def test_parts_that_are_not_carried_are_trained_from_random(folder, tmp_path):
    settings = {"finetune.carry": "attention", "finetune.freeze": "attention"}
    old = load_model(folder("nllb"))
    new = load_model(train(old.folder, TO_GREEK, ("en", "el"), tmp_path, 2, **settings).folder)
    same = {name for name in old.weights if np.array_equal(old.weights[name], new.weights[name])}
    assert same == select(old.transformer, "attention")
    assert new.weights["encoder.0.feed_forward.out.weight"].std() > 0.05
