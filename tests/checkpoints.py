"""Small random Hugging Face checkpoints, made by transformers and laid out as each family's published ones are."""

import functools
import io
import json
import random
from pathlib import Path

import sentencepiece
import tokenizers
import torch
import transformers
from transformers.models.nllb.tokenization_nllb import FAIRSEQ_LANGUAGE_CODES

# A tolka folder, trained on the toy corpus. It stands for the models that users already have: never make it again.
FORMAT_1 = Path(__file__).parent / "fixtures" / "format-1"

CORPUS = [
    "The quick brown fox jumps over a lazy dog, and 12 zebras watch.",
    "Where is the station? It's behind the old market (number 345).",
    "We baked bread on Sunday; nobody wanted to leave the kitchen!",
    "Der schnelle braune Fuchs springt über einen müden Hund.",
    "Wo ist der Bahnhof? Er liegt hinter dem großen alten Markt.",
    "Am Sonntag haben wir Brot gebacken, und niemand wollte gehen.",
]
FAIRSEQ_MARKS = ["<s>", "<pad>", "</s>", "<unk>"]
FAIRSEQ_SHAPE = {
    "d_model": 32,
    "encoder_layers": 2,
    "decoder_layers": 3,
    "encoder_attention_heads": 4,
    "decoder_attention_heads": 4,
    "encoder_ffn_dim": 48,
    "decoder_ffn_dim": 40,
    "max_position_embeddings": 96,
}
T5_SHAPE = {"d_model": 32, "d_ff": 48, "num_layers": 3, "num_decoder_layers": 2, "decoder_start_token_id": 0}


def write_json(path, content):
    path.write_text(json.dumps(content))


def edit_json(path, **changes):
    write_json(path, json.loads(path.read_text()) | changes)


@functools.cache
def _sentencepiece(side, **options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter({"source": CORPUS[:3], "target": CORPUS[3:], "both": CORPUS}[side]),
        model_writer=model,
        vocab_size=110,
        hard_vocab_limit=False,
        character_coverage=1,
        num_threads=1,
        minloglevel=2,
        **options,
    )
    return model.getvalue()


def write_sentencepiece(path, side="both", **options):
    """Returns its ordinary pieces, shuffled, so that ids taken from SentencePiece would be wrong."""
    path.write_bytes(_sentencepiece(side, **options))
    processor = sentencepiece.SentencePieceProcessor(str(path))
    pieces = processor.id_to_piece(list(range(3, processor.get_piece_size())))
    return random.Random(0).sample(pieces, len(pieces))


def write_vocabulary(path, pieces):
    write_json(path, {piece: token for token, piece in enumerate(dict.fromkeys(pieces))})
    return len(set(pieces))


def load_tokenizer(folder, name, as_json, **options):
    """transformers 5 saves `tokenizer.json` alone; older checkpoints have only the files that it is made from."""
    originals = list(folder.iterdir())
    write_json(folder / "tokenizer_config.json", {"tokenizer_class": name})
    tokenizer = getattr(transformers, name).from_pretrained(folder, **options)
    if as_json:
        for path in originals:
            path.unlink()
        tokenizer.save_pretrained(folder)
    return tokenizer


def save_random(folder, config, untied=False, **generation):
    """No gain is 1 and no bias is 0, so that a test notices when one is left out."""
    torch.manual_seed(0)
    model = transformers.AutoModelForSeq2SeqLM.from_config(config)
    if untied:
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
    with torch.no_grad():
        for name, tensor in model.named_parameters():
            if tensor.ndim == 1:
                tensor.normal_(name.endswith("weight"), 0.2)
            elif "embed_positions" not in name or config.model_type != "marian":  # Its sinusoids are parameters.
                tensor.normal_(0, tensor.shape[1] ** -0.5)
        if hasattr(model, "final_logits_bias"):
            model.final_logits_bias.normal_(0, 0.5)
    model.generation_config.update(**generation)
    model.save_pretrained(folder)


def marian(folder, marks=(), sizes=None, **settings):
    """With `sizes`, each side has a vocabulary of its own."""
    source, target = (write_sentencepiece(folder / f"{side}.spm", side) for side in ("source", "target"))
    if sizes:
        pad, size = 2, write_vocabulary(folder / "vocab.json", ["</s>", "<unk>", "<pad>", *source][: sizes[0]])
        target_size = write_vocabulary(folder / "target_vocab.json", ["</s>", "<unk>", "<pad>", *target][: sizes[1]])
        settings |= {"share_encoder_decoder_embeddings": False, "decoder_vocab_size": target_size}
    else:
        size = write_vocabulary(folder / "vocab.json", ["</s>", "<unk>", *source, *marks, *target, "<pad>"])
        pad = size - 1
    languages = {"source_lang": "en", "target_lang": "gem" if marks else "de"}
    write_json(folder / "tokenizer_config.json", {**languages, "separate_vocabs": bool(sizes)})
    settings |= {"activation_function": "swish", "scale_embedding": True, "decoder_start_token_id": pad}
    config = transformers.MarianConfig(vocab_size=size, pad_token_id=pad, **FAIRSEQ_SHAPE, **settings)
    save_random(folder, config, num_beams=4, max_length=14, bad_words_ids=[[pad]])


def bart(folder, as_json, **settings):
    pairs = tokenizers.ByteLevelBPETokenizer()
    pairs.train_from_iterator(CORPUS, vocab_size=320, special_tokens=[*FAIRSEQ_MARKS, "<mask>"], show_progress=False)
    pairs.save_model(str(folder))
    size = len(load_tokenizer(folder, "BartTokenizer", as_json))
    config = transformers.BartConfig(vocab_size=size, **FAIRSEQ_SHAPE | settings)
    search = {"num_beams": 4, "early_stopping": True, "length_penalty": 2.0, "no_repeat_ngram_size": 3}
    save_random(folder, config, forced_bos_token_id=0, min_length=6, max_length=14, **search)


def mbart(folder, tokenizer, as_json):
    write_sentencepiece(folder / "sentencepiece.bpe.model")
    size = len(load_tokenizer(folder, tokenizer, as_json))
    config = transformers.MBartConfig(vocab_size=size, scale_embedding=True, decoder_start_token_id=2, **FAIRSEQ_SHAPE)
    save_random(folder, config, num_beams=5, max_length=14)


def _save_m2m100(folder, size, **generation):
    # transformers gives a generated pad no position. A trained model never writes one, but a random model might.
    config = transformers.M2M100Config(vocab_size=size, **FAIRSEQ_SHAPE)
    save_random(folder, config, suppress_tokens=[1], max_length=14, **generation)


def m2m100(folder):
    pieces = write_sentencepiece(folder / "sentencepiece.bpe.model", model_type="bpe")
    size = write_vocabulary(folder / "vocab.json", FAIRSEQ_MARKS + pieces)
    _save_m2m100(folder, size + 108, num_beams=5, early_stopping=True)  # 100 languages, and 8 rows of padding.


def nllb(folder):
    write_sentencepiece(folder / "sentencepiece.bpe.model", model_type="bpe")
    tokenizer = load_tokenizer(folder, "NllbTokenizer", as_json=True, extra_special_tokens=FAIRSEQ_LANGUAGE_CODES)
    _save_m2m100(folder, len(tokenizer))


def t5(folder, as_json, untied=False, **settings):
    write_sentencepiece(folder / "spiece.model", pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
    size = len(load_tokenizer(folder, "T5Tokenizer", as_json)) + 7  # The published ones are padded too.
    tasks = {f"translation_en_to_{code}": {"prefix": f"say it in {code}, "} for code in ("fr", "de")}
    config = transformers.T5Config(vocab_size=size, task_specific_params=tasks, **T5_SHAPE, **settings)
    save_random(folder, config, untied, max_length=14)


_GATED = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False, "num_heads": 3, "d_kv": 8}
_SHORT_RANGE = {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 20}
# Each with its own codes for English and German.
CHECKPOINTS = {
    "marian": (marian, "en", "de"),
    "marian with targets": (functools.partial(marian, marks=[">>nld<<", ">>deu<<"]), "en", "deu"),
    "marian with two vocabularies": (functools.partial(marian, sizes=(60, 70)), "en", "de"),
    "marian untied": (functools.partial(marian, sizes=(11, 17), tie_word_embeddings=False), "en", "de"),
    "bart": (functools.partial(bart, as_json=False), None, None),
    "bart json untied": (functools.partial(bart, as_json=True, tie_word_embeddings=False), None, None),
    "mbart-25": (functools.partial(mbart, tokenizer="MBartTokenizer", as_json=False), "en_XX", "de_DE"),
    "mbart-25 json": (functools.partial(mbart, tokenizer="MBartTokenizer", as_json=True), "en_XX", "de_DE"),
    "mbart-50": (functools.partial(mbart, tokenizer="MBart50Tokenizer", as_json=False), "en_XX", "de_DE"),
    "mbart-50 json": (functools.partial(mbart, tokenizer="MBart50Tokenizer", as_json=True), "en_XX", "de_DE"),
    "m2m100": (m2m100, "en", "de"),
    "nllb": (nllb, "eng_Latn", "deu_Latn"),
    "t5": (functools.partial(t5, as_json=False, num_heads=4, d_kv=8, **_SHORT_RANGE), "en", "de"),
    "gated t5 json": (functools.partial(t5, as_json=True, untied=True, **_GATED), "en", "de"),
}


def checkpoint(name, tmp_path_factory):
    """The folder, made once for all tests. Copy it before changing it."""
    folder = tmp_path_factory.getbasetemp() / name
    if not folder.exists():
        CHECKPOINTS[name][0](unfinished := tmp_path_factory.mktemp("checkpoint"))
        unfinished.rename(folder)
    return folder


def languages(name):
    return CHECKPOINTS[name][1:]
