"""transformers and CTranslate2, driven as their own manuals say, and the comparisons of tolka with them."""

import warnings

import ctranslate2
import numpy as np
import pytest
import torch
import transformers
from random_models import make_decoder, stepwise

import tolka
from tolka.store.load import load_model

SENTENCES = [
    "The station is behind the old market.",
    "Where were you on Sunday?",
    "Nobody wanted the brown bread, and so the dog ate it (all 12 slices).",
    "It's quick!",
]
AWKWARD_TEXTS = ["Café  “Zürich” – ½ ﬁne", "A sign reads 龘 and 🚒.", "tab\there", "under_____line"]
BACK_ENDS = {"cpu": "float32", "torch": "torch"}  # Translator's names, and make_decoder's.


class Marks:
    """A transformers tokenizer, and the way that its family is told the languages, given in the model's own codes."""

    def __init__(self, name, source, target, tasks=None):
        with warnings.catch_warnings(action="ignore"):  # Marian's asks for a package that it does not use.
            self.tokenizer = tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self.prefix, self.generation = "", {}
        if source and hasattr(tokenizer, "src_lang"):
            tokenizer.src_lang, tokenizer.tgt_lang = source, target
            mark = tokenizer.get_lang_token(target) if hasattr(tokenizer, "get_lang_token") else target
            starts = type(tokenizer) is transformers.MBartTokenizer
            key = "decoder_start_token_id" if starts else "forced_bos_token_id"
            self.generation[key] = tokenizer.convert_tokens_to_ids(mark)
        elif f">>{target}<<" in getattr(tokenizer, "supported_language_codes", ()):
            self.prefix = f">>{target}<< "
        elif source and tasks:
            self.prefix = tasks[f"translation_{source}_to_{target}"]["prefix"]

    def encode(self, texts, **options):
        return self.tokenizer([self.prefix + text for text in texts], **options)


class Transformers:
    def __init__(self, name, source=None, target=None):
        self.model, report = transformers.AutoModelForSeq2SeqLM.from_pretrained(
            name, dtype=torch.float32, output_loading_info=True
        )
        assert not report["missing_keys"], "transformers has filled these with random numbers"
        self.marks = Marks(name, source, target, getattr(self.model.config, "task_specific_params", None))
        self.tokenizer = self.marks.tokenizer

    @torch.no_grad()
    def logits(self, source, target):
        return self.model(torch.tensor([source]), decoder_input_ids=torch.tensor([target])).logits[0].numpy()

    def generate(self, texts, **settings):
        """Each translation's ids, from the start token to the end mark, and for beam search its score."""
        batch = self.marks.encode(texts, padding=True, return_tensors="pt")
        scored = (settings.get("num_beams") or self.model.generation_config.num_beams or 1) > 1
        found = self.model.generate(
            **batch, **self.marks.generation, **settings, return_dict_in_generate=True, output_scores=scored
        )
        end, rows = self.tokenizer.eos_token_id, found.sequences.tolist()
        rows = [row[: row.index(end, 1) + 1] if end in row[1:] else row for row in rows]
        return rows, found.sequences_scores.tolist() if scored else None


class CTranslate2:
    def __init__(self, folder, marks):
        self.translator = ctranslate2.Translator(str(folder), compute_type="float32", intra_threads=1)
        self.marks = marks

    def pieces(self, texts):
        tokenizer = self.marks.tokenizer
        if getattr(tokenizer, "separate_vocabs", False):  # It would look the ids up in the target's vocabulary.
            return [[*tokenizer.tokenize(text), tokenizer.eos_token] for text in texts]
        return [tokenizer.convert_ids_to_tokens(ids) for ids in self.marks.encode(texts).input_ids]

    def translate(self, texts, **options):
        """Each translation's pieces."""
        return [result.hypotheses[0] for result in self.translator.translate_batch(self.pieces(texts), **options)]


def our_logits(model, source, target, backend="float32"):
    return stepwise(make_decoder(model.transformer, model.weights, backend), source, target)


def assert_same_tokens(name, theirs):
    ours, tokenizer = load_model(name), theirs.tokenizer
    for text in SENTENCES + AWKWARD_TEXTS:
        assert ours.source_tokenizer.encode(text) == tokenizer(text, add_special_tokens=False).input_ids, text
    for text in [*SENTENCES, "Der müde Hund liegt hinter dem großen Bahnhof."]:
        ids = tokenizer(text_target=text, add_special_tokens=False).input_ids
        assert ours.target_tokenizer.encode(text) == ids, text
        written = [token for token in ids if token != tokenizer.unk_token_id] + [tokenizer.eos_token_id]
        expected = tokenizer.decode(written, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        assert ours.target_tokenizer.decode(written).split() == expected.split()


def assert_same_logits(name, theirs, backend):
    """Returns the largest difference."""
    ours = load_model(name)
    source = theirs.marks.encode([SENTENCES[2]]).input_ids[0]
    target = [ours.manifest.tokens.start, *ours.target_tokenizer.encode("Niemand wollte das braune Brot.")]
    actual, expected = our_logits(ours, source, target, BACK_ENDS[backend]), theirs.logits(source, target)
    np.testing.assert_allclose(actual, expected, atol=1e-3, rtol=0)
    return np.abs(actual - expected).max()


def assert_same_beam_output(name, theirs, backend, source, target, texts=SENTENCES):
    """Under the model's own settings. The scores prove the marks too: any other source would change them."""
    stated, our_settings, their_settings = theirs.model.generation_config, {}, {}
    if (stated.num_beams or 1) == 1:  # tolka's defaults stand in for those of transformers.
        their_settings |= {"num_beams": 4, "early_stopping": True}
    if stated.max_length in (None, 20) and not stated.max_new_tokens:
        opening = "forced_bos_token_id" in theirs.marks.generation or stated.forced_bos_token_id is not None
        our_settings["max_length"], their_settings["max_new_tokens"] = 40, 40 + opening
    ours = load_model(name)
    translator = tolka.Translator(ours, precision="float32", backend=backend, threads=1)
    results = translator.translate(texts, source, target, raw=True, **our_settings)
    rows, scores = theirs.generate(texts, **their_settings)
    # Decoded by our tokenizer, because transformers has no spelling for the unknown piece that matches ours.
    assert [result.text for result in results] == [ours.target_tokenizer.decode(row[1:]) for row in rows]
    assert [result.score for result in results] == pytest.approx(scores, abs=1e-4)
    return rows
