"""CTranslate2, from text to text, as a careful user would script it.

As a program it translates one sentence: peer.py FOLDER PREFIX TEXT.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

# CTranslate2 imports these for its converters if they are installed, which would count against its time and memory.
sys.modules.update(dict.fromkeys(["torch", "transformers"]))  # type: ignore[arg-type]

import ctranslate2  # noqa: E402


class Peer:
    def __init__(self, folder: Path, prefix: str, workers: int = 1, threads: int = 0, device: str = "cpu") -> None:
        self._translator = ctranslate2.Translator(
            str(folder),
            device,
            compute_type="int8" if device == "cpu" else "float16",
            inter_threads=workers,
            intra_threads=threads,
        )
        self._prefix, (self._encode, self._decode) = prefix, _tokenizer(folder)

    def translate(self, texts: list[str], **options: Any) -> list[str]:
        sources = self._encode([self._prefix + text for text in texts])
        options.setdefault("max_decoding_length", 3 * max(map(len, sources)) + 10)  # As in tolka, so loops cost alike.
        results = self._translator.translate_batch(sources, disable_unk=True, **options)
        return [self._decode(result.hypotheses[0]) for result in results]


def _tokenizer(folder: Path) -> tuple[Callable[[list[str]], list[list[str]]], Callable[[list[str]], str]]:
    if paths := [path for path in (folder / "spiece.model", folder / "source.spm") if path.exists()]:
        import sentencepiece

        pieces = sentencepiece.SentencePieceProcessor(str(paths[0]))
        return lambda texts: [[*pieces.encode(text, out_type=str), "</s>"] for text in texts], pieces.decode_pieces
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    return (
        lambda texts: [tokenizer.encode(text).tokens for text in texts],
        lambda tokens: tokenizer.decode([tokenizer.token_to_id(token) for token in tokens]).strip(),
    )


if __name__ == "__main__":
    print(Peer(Path(sys.argv[1]), sys.argv[2]).translate(sys.argv[3:], beam_size=4)[0])
