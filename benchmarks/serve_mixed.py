"""Distinct requests, with malformed, oversized and abandoned ones among them; then overload. Any answer is checked."""

import asyncio
import json
import random
import time
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from serve_client import Connection, Reply, Server, drive, request

import tolka
from tolka.documents import translate_text
from tolka.serve.settings import Limits

KINDS = {"plain": 58, "list": 5, "beam": 5, "alternatives": 4, "glossary": 3, "html": 3}
KINDS |= {"malformed": 6, "past a limit": 4, "oversized": 2, "abandoned": 7, "half sent": 3}
PARTS = 10


class Case(NamedTuple):
    kind: str
    content: bytes
    status: int | None  # None if the client leaves.
    translated: Any = None


def make_cases(translator: tolka.Translator, texts: list[str], count: int, target: str | None) -> list[Case]:
    chance, (source, target) = random.Random(0), translator.languages(None, target)
    # Any model carries an address through, so no two answers are alike.
    lines = [f"{chance.choice(texts)} https://example.org/{number}" for number in range(count)]
    plain = [result.text for result in translator.translate(lines, source, target)]

    def make(at: int, kind: str) -> Case:
        q = lines[at]
        fields = {"q": q, "source": source, "target": target}

        def changed(extra: dict[str, Any], **options: Any) -> Case:
            return Case(kind, request(fields | extra), 200, translator.translate(q, source, target, **options)[0].text)

        match kind:
            case "plain":
                return Case(kind, request(fields), 200, plain[at])
            case "list":
                return Case(kind, request(fields | {"q": lines[at : at + 4]}), 200, plain[at : at + 4])
            case "beam":
                return changed({"beam": (beam := chance.randint(1, 8))}, beam=beam)
            case "alternatives":
                return changed({"alternatives": (more := chance.randint(1, 5))}, n_best=more + 1)
            case "glossary":
                return changed({"glossary": (terms := {max(q.split()[:3], key=len): f"Term{at}"})}, glossary=terms)
            case "html":
                html = "<p><b>{}</b> {}</p>".format(*q.split(" ", 1))
                translated = translate_text(translator, html, "html", source, target).text
                return Case(kind, request(fields | {"q": html, "format": "html"}), 200, translated)
            case "malformed":
                cut = json.dumps(fields).encode()[: chance.randrange(len(q))]
                wrong = [cut, chance.randbytes(50), fields | {"q": {"a": at}}, fields | {"target": f"x{at}"}]
                return Case(kind, request(chance.choice(wrong)), 400)
            case "past a limit":
                return Case(kind, request(fields | chance.choice([{"alternatives": 10_000}, {"q": ["a"] * 999}])), 400)
            case "oversized":
                return Case(kind, oversized, 413)
            case "abandoned":
                return Case(kind, request(fields | {"q": lines[at : at + 10]}), None)
        return Case(kind, request(fields)[: -chance.randint(1, 60)], None)

    oversized = request({"q": "a" * Limits().max_bytes})
    return [make(at, kind) for at, kind in enumerate(chance.choices(list(KINDS), list(KINDS.values()), k=count))]


async def act(connection: Connection, case: Case) -> Reply | None:
    if case.status:
        return await connection.ask(case.content)
    await connection.send(case.content)
    await asyncio.sleep(0.005)
    return connection.close()


def is_right(case: Case, reply: Reply | None) -> bool:
    return not reply or (reply.status, json.loads(reply.body).get("translatedText")) == (case.status, case.translated)


def run(server: Server, cases: list[Case], clients: int) -> bool:
    replies, memory, size = [], [], -(-len(cases) // PARTS)
    for first in range(0, len(cases), size):
        replies += drive(server, clients, cases[first : first + size], act)
        memory.append(f"{server.megabytes():.0f}")
    wrong = Counter(case.kind for case, reply in zip(cases, replies, strict=True) if not is_right(case, reply))
    print(f"{len(cases):,} mixed requests:", dict(Counter(reply.status if reply else "left" for reply in replies)))
    print(f"  wrong answers: {dict(wrong) or 0}; MB after each tenth: {', '.join(memory)}")

    lists = [case for case in cases if case.kind == "list"]
    flood = (lists * 4 * Limits().max_queue)[: 3 * Limits().max_queue]
    replies = drive(server, len(flood), flood, act)
    refusals = [1000 * reply.seconds for reply in replies if reply.status == 429]
    lost = sum(reply.status != 429 and not is_right(case, reply) for case, reply in zip(flood, replies, strict=True))
    print(f"{len(flood)} requests at once: {len(refusals)} refused, {lost} wrong")

    probes, after = probe_overload(server, lists), drive(server, clients, lists[:100], act)
    print("  a 429 under sustained overload: median {:.1f} ms, 99% {:.1f} ms".format(*np.percentile(probes, [50, 99])))
    print(f"  afterwards: {sum(map(is_right, lists, after))} of {len(after)} right")
    return not (wrong or lost) and all(map(is_right, lists, after))


def probe_overload(server: Server, cases: list[Case]) -> list[float]:
    """Milliseconds to each refusal, when more clients than places each retry after a pause."""
    deadline = time.monotonic() + 4

    async def insist(connection: Connection, case: Case) -> list[float]:
        refusals = []
        await connection.ask(case.content)  # Not counted, as all clients connect at once.
        while time.monotonic() < deadline:
            if (reply := await connection.ask(case.content)).status == 429:
                refusals.append(1000 * reply.seconds)
                await asyncio.sleep(0.1)
        return refusals

    clients = Limits().max_queue + 32
    return [each for refusals in drive(server, clients, (cases * clients)[:clients], insist) for each in refusals]
