"""One timed run in a process of its own, so that no thread pool or memory of another system counts.

Reads a job as JSON on standard input, and writes the translations, the seconds and the peak memory.
"""

import json
import re
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any


def load(job: dict[str, Any]) -> Callable[[list[str]], list[str]]:
    if job["system"] == "CTranslate2":
        from peer import Peer

        peer = Peer(Path(job["model"]), job["prefix"], job["workers"], job["threads"])
        return partial(peer.translate, **job["options"])
    import tolka

    translator = tolka.Translator(job["model"], threads=job["threads"])
    return lambda texts: [result.text for result in translator.translate(texts, **job["options"])]


def main() -> None:
    job = json.load(sys.stdin)
    translate, texts = load(job), job["texts"]
    translate(["The weights are in memory now."])
    started = time.perf_counter()
    outputs = [translate([text])[0] for text in texts] if job["single"] else translate(texts)
    seconds = time.perf_counter() - started
    # Unlike getrusage, this does not inherit the parent's peak.
    (peak,) = re.findall(r"VmHWM:\s+(\d+) kB", Path("/proc/self/status").read_text())
    json.dump({"outputs": outputs, "seconds": seconds, "megabytes": int(peak) * 1024 / 1e6}, sys.stdout)


if __name__ == "__main__":
    main()
