"""Write a Marian model of OPUS-MT's shape with random weights, for timing at a fixed output length."""

import argparse
import json
import shutil
from pathlib import Path

import sentencepiece
import torch
from transformers import MarianConfig, MarianMTModel, MarianTokenizer

PIECES = 58_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="to learn the pieces that cut the source")
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    folder = arguments.output
    folder.mkdir()
    with (folder / "source.spm").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            input=arguments.text, model_writer=file, vocab_size=16_000, hard_vocab_limit=False, minloglevel=2
        )
    shutil.copy(folder / "source.spm", folder / "target.spm")
    learned = sentencepiece.SentencePieceProcessor(str(folder / "source.spm"))
    pieces = ["</s>", "<unk>", *map(learned.id_to_piece, range(3, len(learned)))]
    pieces += [*(f"▁filler{number}" for number in range(len(pieces), PIECES - 1)), "<pad>"]
    (folder / "vocab.json").write_text(json.dumps({piece: token for token, piece in enumerate(pieces)}))
    files = (str(folder / name) for name in ("source.spm", "target.spm", "vocab.json"))
    MarianTokenizer(*files, source_lang="en", target_lang="de").save_pretrained(folder)
    stack = {"layers": 6, "attention_heads": 8, "ffn_dim": 2048}
    config = MarianConfig(
        **{f"{side}_{name}": value for side in ("encoder", "decoder") for name, value in stack.items()},
        vocab_size=PIECES,
        d_model=512,
        activation_function="swish",
        scale_embedding=True,
        max_position_embeddings=512,
        eos_token_id=0,
        pad_token_id=PIECES - 1,
        decoder_start_token_id=PIECES - 1,
    )
    torch.manual_seed(0)
    MarianMTModel(config).save_pretrained(folder)


if __name__ == "__main__":
    main()
