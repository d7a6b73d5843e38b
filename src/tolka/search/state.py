"""The arrays of a search, which Python and the compiled steps share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Records = NDArray[Any]
type Record = Any

STOP_RULES = {"first": 0, "unlikely": 1, "never": 2}
STOP_FIRST, STOP_UNLIKELY, STOP_NEVER = STOP_RULES.values()

# One for the whole search.
RULES = np.dtype(
    [(name, np.int64) for name in ("end", "min_length", "force_end", "no_repeat_ngram", "stop", "unknown", "beam")]
)
# One for each slot. Its first `forced` tokens are given; the first `unscored` of those cost nothing.
SENTENCE = np.dtype(
    [
        (name, np.int64)
        for name in ("max_length", "forced", "unscored", "start", "finished", "spellings", "led_by_unknown")
    ]
)
# endings[slot, rank]: the finished hypotheses, best first, each as its last token and a link into the history.
ENDING = np.dtype(
    [("score", np.float64), *((name, np.int64) for name in ("length", "parent", "token", "complete", "wanted_unknown"))]
)
# history[slot, position, beam]: the token chosen there, and the beam at the position before that it continues.
LINK = np.dtype([("token", np.int32), ("parent", np.int16), ("wanted_unknown", np.int16)])
# The planes of a frontier, which is int64 [5, rows + 1]. The first four are a `Rows`.
TOKENS, POSITIONS, OFFSETS, SLOTS, PARENTS = range(5)
