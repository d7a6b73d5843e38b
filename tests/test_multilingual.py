"""Several directions in one model, and fine-tuned models, from the command to the export."""

import json
import random

import pytest
from checkpoints import CHECKPOINTS, CORPUS, checkpoint, languages
from conftest import assert_refused, texts
from oracles import CTranslate2, Marks, Transformers
from test_export import assert_transformers_and_tolka_read_it

import tolka
from tolka.cli import main
from tolka.store.folder import write_folder
from tolka.store.load import load_model
from tolka.training.preparation import prepare
from tolka.training.request import Request, read_corpora

NUMBERS = {
    "en": ["one", "two", "three", "four", "five"],
    "de": ["eins", "zwei", "drei", "vier", "funf"],
    "fr": ["un", "deux", "trois", "quatre", "cinq"],
}
DIRECTIONS = [("en", "de"), ("de", "en"), ("en", "fr"), ("fr", "en")]


def spelled(code, count, seed):
    chance = random.Random(seed)
    return [" ".join(chance.sample(NUMBERS[code], chance.randint(4, 5))) for _ in range(count)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("numbers")
    for code in NUMBERS:
        (folder / code).write_text("\n".join(spelled(code, 400, seed=0)))
    corpora = ["--train", folder / "en", folder / "de", "--train", "en:fr", folder / "en", folder / "fr"]
    shape = ["model.width=32", "model.encoder.layers=1", "model.decoder.layers=1", "model.feed_forward=64"]
    settings = ["--set", *shape, "train.batch_tokens=300", "train.dropout=0", "train.validate_every=999"]
    options = ["--from", "en", "--to", "de", "--both-directions", "--steps", 350, "--threads", 1]
    assert main(list(map(str, ["train", *corpora, *options, *settings, "-o", folder / "model"]))) == 0
    return folder / "model"


@pytest.mark.parametrize(("source", "target"), DIRECTIONS)
def test_each_direction_is_learned(model, tmp_path, source, target):
    for code in (source, target):
        (tmp_path / code).write_text("\n".join(spelled(code, 40, seed=1)))
    assert tolka.evaluate(model, [tmp_path / source, tmp_path / target], source, target).bleu > 80


def test_only_the_trained_directions_are_offered(cli, model):
    assert "en to de, fr; de, fr to en" in cli("info", model).out
    assert_refused(cli("translate", "-m", model, "--from", "de", "--to", "fr", "eins"), "cannot translate")
    assert_refused(cli("translate", "-m", model, "--from", "en", "one"), "--to")
    assert cli("translate", "-m", model, "--to", "fr", "one two three four").out == "un deux trois quatre\n"


def test_exports_take_the_target_as_marians_mark(model, tmp_path):
    for format in ("hf", "ctranslate2"):
        tolka.export(model, format, tmp_path / format)
    for source, target in DIRECTIONS[1:3]:
        sentences, theirs = spelled(source, 5, seed=1), Transformers(tmp_path / "hf", source, target)
        ours, again = (
            texts(tolka.Translator(each, precision="float32").translate(sentences, source, target, beam=1))
            for each in (model, tmp_path / "hf")
        )
        generated = theirs.tokenizer.batch_decode(theirs.generate(sentences, num_beams=1)[0], skip_special_tokens=True)
        found = CTranslate2(tmp_path / "ctranslate2", theirs.marks).translate(sentences, beam_size=1)
        assert ours == again == generated == list(map(theirs.tokenizer.convert_tokens_to_string, found))


@pytest.fixture
def tuned(tmp_path_factory, tmp_path):
    """Makes the folder that fine-tuning would, without the updates."""

    def make(name, codes, targets=CORPUS[3:]):
        (tmp_path / "pairs.tsv").write_text("".join(map("{}\t{}\n".format, CORPUS, targets)), "utf-8")
        corpora, init = read_corpora(*[tmp_path / "pairs.tsv"] * 2, *codes), str(checkpoint(name, tmp_path_factory))
        request = Request(*corpora, [1], False, init, None, None, None, {"data.clean": False}, 1)
        write_folder(tmp_path / "tuned", prepare(request, tmp_path / "data", threads=1).model)
        return tmp_path / "tuned"

    return make


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_fine_tuned_model_exports_with_its_familys_tokenizer(tuned, tmp_path, name):
    codes = languages(name)
    extended = name not in ("mbart-25", "mbart-50", "m2m100")
    folder = tuned(name, ("en", "de") if None in codes else codes, [*CORPUS[3:5], "Öl ŋ " * extended + CORPUS[5]])
    tolka.export(folder, "hf", tmp_path / "hf")
    ours, theirs = load_model(folder), Marks(tmp_path / "hf", *codes)
    if None not in codes:  # BART's files have no place for language codes.
        assert_transformers_and_tolka_read_it(folder, tmp_path / "hf", *codes)
    for text in (CORPUS[4], "Öl ŋ"):
        assert theirs.tokenizer(text_target=text, add_special_tokens=False).input_ids == ours.target_tokenizer.encode(
            text
        )


def test_t5s_new_direction_is_exported_as_a_task(tuned, tmp_path):
    tolka.export(tuned("t5", ("de", "en")), "hf", tmp_path / "hf")
    tasks = json.loads((tmp_path / "hf" / "config.json").read_text())["task_specific_params"]
    assert tasks["translation_de_to_en"] == {"prefix": "translate German to English: "}
    assert tasks["translation_en_to_fr"] == {"prefix": "say it in fr, "}


@pytest.mark.parametrize(("name", "target", "text"), [("m2m100", "de", "Öl"), ("mbart-50 json", "el", "Hund")])
def test_additions_that_a_familys_tokenizer_cannot_hold_are_refused(tuned, tmp_path, name, target, text):
    with pytest.raises(tolka.TolkaError, match="no place for the pieces or languages"):
        tolka.export(tuned(name, ("en", target), [text] * 3), "hf", tmp_path / "hf")
    assert not (tmp_path / "hf").exists()
