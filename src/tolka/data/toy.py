"""A small English-German corpus from a grammar, for trying tolka without a download.

To translate it a model must learn agreement (articles and adjectives by gender, number and case; verbs by number)
and reordering (the infinitive goes last, and so does the verb after "weil").
"""

import random
from pathlib import Path

from tolka.errors import require_count
from tolka.files import PathLike, require_empty_folder, write_atomically

_MASCULINE, _FEMININE, _NEUTER, _PLURAL = range(4)
_NOUNS = [
    ("dog", "dogs", "Hund", "Hunde", _MASCULINE),
    ("bird", "birds", "Vogel", "Vögel", _MASCULINE),
    ("teacher", "teachers", "Lehrer", "Lehrer", _MASCULINE),
    ("king", "kings", "König", "Könige", _MASCULINE),
    ("fox", "foxes", "Fuchs", "Füchse", _MASCULINE),
    ("cat", "cats", "Katze", "Katzen", _FEMININE),
    ("woman", "women", "Frau", "Frauen", _FEMININE),
    ("mouse", "mice", "Maus", "Mäuse", _FEMININE),
    ("goat", "goats", "Ziege", "Ziegen", _FEMININE),
    ("cow", "cows", "Kuh", "Kühe", _FEMININE),
    ("child", "children", "Kind", "Kinder", _NEUTER),
    ("horse", "horses", "Pferd", "Pferde", _NEUTER),
    ("girl", "girls", "Mädchen", "Mädchen", _NEUTER),
    ("chicken", "chickens", "Huhn", "Hühner", _NEUTER),
]
_ADJECTIVES = [
    ("small", "klein"),
    ("big", "groß"),
    ("young", "jung"),
    ("clever", "klug"),
    ("happy", "glücklich"),
    ("hungry", "hungrig"),
    ("quiet", "ruhig"),
    ("fast", "schnell"),
]
# The English and German plural, which is also the infinitive, and singular.
_VERBS = [
    (("see", "sees"), ("sehen", "sieht")),
    (("find", "finds"), ("finden", "findet")),
    (("love", "loves"), ("lieben", "liebt")),
    (("hear", "hears"), ("hören", "hört")),
    (("call", "calls"), ("rufen", "ruft")),
    (("catch", "catches"), ("fangen", "fängt")),
    (("paint", "paints"), ("malen", "malt")),
    (("visit", "visits"), ("besuchen", "besucht")),
]
_MODALS = [
    (("can", "can"), ("können", "kann")),
    (("must", "must"), ("müssen", "muss")),
    (("want to", "wants to"), ("wollen", "will")),
]
# For each English article and gender: the German article and adjective ending as subject, then as object.
_ARTICLES: dict[str, list[tuple[str, str] | None]] = {
    "the": [("der e", "den en"), ("die e", "die e"), ("das e", "das e"), ("die en", "die en")],
    "a": [("ein er", "einen en"), ("eine e", "eine e"), ("ein es", "ein es"), None],
    "my": [("mein er", "meinen en"), ("meine e", "meine e"), ("mein es", "mein es"), ("meine en", "meine en")],
}
_HELD_OUT = 500


def write_toy_corpus(folder: PathLike, pairs: int = 20_000, seed: int = 0) -> None:
    """Write `train`, `dev` and `test`, each as `.en` and `.de`, into a new folder. No sentence comes twice."""
    require_count("pairs", pairs, 1, 1_000_000)
    require_empty_folder(Path(folder))
    chance = random.Random(seed)
    distinct: dict[str, str] = {}
    while len(distinct) < pairs + 2 * _HELD_OUT:
        english, german = _sentence(chance)
        distinct[english] = german
    items = list(distinct.items())
    Path(folder).mkdir(parents=True, exist_ok=True)
    parts = {"dev": items[:_HELD_OUT], "test": items[_HELD_OUT : 2 * _HELD_OUT], "train": items[2 * _HELD_OUT :]}
    for name, part in parts.items():
        for language, lines in zip(("en", "de"), zip(*part, strict=True), strict=True):
            write_atomically(Path(folder, f"{name}.{language}"), "".join(f"{line}\n" for line in lines).encode())


def _sentence(chance: random.Random) -> tuple[str, str]:
    english, german = _clause(chance, verb_last=False)
    if chance.random() < 0.5:
        reason, grund = _clause(chance, verb_last=True)
        english, german = f"{english} because {reason}", f"{german}, weil {grund}"
    return f"{english[0].upper()}{english[1:]}.", f"{german[0].upper()}{german[1:]}."


def _clause(chance: random.Random, verb_last: bool) -> tuple[str, str]:
    subject, subjekt, singular = _noun_phrase(chance, case=0)
    thing, objekt, _ = _noun_phrase(chance, case=1)
    english_verb, german_verb = chance.choice(_VERBS)
    if chance.random() < 0.4:
        english_modal, german_modal = chance.choice(_MODALS)
        verbs, finite = f"{english_modal[singular]} {english_verb[0]}", german_modal[singular]
        objekt = f"{objekt} {german_verb[0]}"
    else:
        verbs, finite = english_verb[singular], german_verb[singular]
    return f"{subject} {verbs} {thing}", f"{subjekt} {objekt} {finite}" if verb_last else f"{subjekt} {finite} {objekt}"


def _noun_phrase(chance: random.Random, case: int) -> tuple[str, str, bool]:
    """The phrase in English and in German, and whether it is singular."""
    one, many, eins, viele, gender = chance.choice(_NOUNS)
    article = chance.choice(list(_ARTICLES))
    singular = article == "a" or chance.random() < 0.6
    forms = _ARTICLES[article][gender if singular else _PLURAL]
    assert forms
    artikel, ending = forms[case].split()
    english, german = [article], [artikel]
    for adjective, adjektiv in chance.sample(_ADJECTIVES, chance.choice([0, 0, 1, 1, 2])):
        english.append(adjective)
        german.append(adjektiv + ending)
    return " ".join([*english, one if singular else many]), " ".join([*german, eins if singular else viele]), singular
