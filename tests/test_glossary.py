"""Glossaries: reading them, finding their terms, and getting those into translations."""

import random
import re
from collections import Counter

import pytest
from conftest import T5_SMALL, assert_refused, lines, texts

import tolka
from tolka.documents import translate_text
from tolka.store.load import load_model
from tolka.text.rewrite import Rewrite
from tolka.translation.glossary import load_glossary
from tolka.translation.spellings import phrase_for
from tolka.translation.terms import missing_terms, replacements

SHOP = {"cart": "Warenkorb", "gift card": "Gutschein", "size, large": "Größe L"}
SENTENCE = "A cart, a gift card and a size, large."


def found(glossary, sentence):
    return [(term.source, term.target) for term in load_glossary(glossary).find(sentence)]


@pytest.mark.parametrize(
    ("glossary", "sentence", "expected"),
    [
        ({"cart": "K"}, "Empty the CART, not the cartridge, go_cart or cart2.", ["CART"]),
        ({"cart": "K"}, "The cart's (cart) shopping-cart", ["cart"] * 3),
        ({"gift": "a", "gift card": "b", "card": "c"}, "A gift\xa0 Card, a gift.", ["gift\xa0 Card", "gift"]),
        ({"red wine": "a", "wine cellar": "b", "red": "c"}, "red wine cellar", ["red", "wine cellar"]),
        ({"C++": "a", ".NET": "b", "C": "c"}, "C++ or .net or C.", ["C++", ".net", "C"]),
        ({"Straße": "a", "café": "b", "cafe": "c"}, "STRASSE, cafe\u0301", ["STRASSE", "cafe\u0301"]),
        ({"user's guide": "a", "ılık": "b"}, "User’s guide ILIK", ["User’s guide", "ILIK"]),
        ({"10": "a", "gift card": "b"}, "10.5, 3,10 or 10, gift\ncard", ["10"]),
        ({"❤": "a", "👩": "b"}, "I❤️you 👩‍🚒", ["❤️"]),
        ({"कम": "a"}, "कमी कम", ["कम"]),
        ({"购物": "a", "购物车": "b", "USB": "c"}, "清空购物车和USB再购物", ["购物车", "USB", "购物"]),
        ({"カート": "a"}, "カートリッジとカートを", ["カート"]),
        ({"사과": "a"}, "풋사과 사과를", ["사과"]),
        ({"รถ": "a"}, "ฉันมีรถใหม่", ["รถ"]),
    ],
)
def test_terms_match_whole_words_in_any_case_and_the_longest_wins(glossary, sentence, expected):
    assert [source for source, _ in found(glossary, sentence)] == expected


def test_entries_that_differ_in_case_each_keep_their_own():
    assert found({"apple": "Apfel", "Apple": "Apple"}, "Apple apple APPLE") == [
        ("Apple", "Apple"),
        ("apple", "Apfel"),
        ("APPLE", "Apfel"),
    ]


def test_matching_equals_a_regular_expression_for_each_term():
    chance, words = random.Random(0), ["a", "b", "ab", "ba", "aab"]
    for _ in range(200):
        glossary = {" ".join(chance.choices(words, k=chance.randint(1, 3))): "x" for _ in range(5)}
        sentence = " ".join(chance.choices(words, k=12))
        spans = {each.span(1) for term in glossary for each in re.finditer(rf"(?=\b({term})\b)", sentence)}
        expected = []
        for start, end in sorted(spans, key=lambda span: (span[0] - span[1], span)):
            if all(end <= first or last <= start for first, last in expected):
                expected.append((start, end))
        assert [term[:2] for term in load_glossary(glossary).find(sentence.upper())] == sorted(expected)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", "cart\tWarenkorb\ngift card\tGutschein\nsize, large\tGröße L"),
        ("a.csv", '\ufeffcart,Warenkorb\r\n\r\ngift card, Gutschein\r\n"size, large",Größe L\r\nlater,\r\n'),
        ("A.CSV", "Shop;\n;\nGerman;English\nWarenkorb;cart\nGutschein;gift card\nGröße L;size, large\n"),
        ("a.txt", "Term\tNote\tTranslation\ncart\tnoun\tWarenkorb\ngift card\t\tGutschein\nsize, large\t\tGröße L\n"),
        ("a.tsv", "fr\ten\tde\npanier\tcart\tWarenkorb\n\tgift card\tGutschein\n\tsize, large\tGröße L\n"),
    ],
)
def test_a_file_as_people_save_it_equals_the_dict(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    glossary = load_glossary(tmp_path / name, "en", "de")
    assert len(glossary) == 3 and found(glossary, SENTENCE) == found(SHOP, SENTENCE) == list(SHOP.items())


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"cart\tKorb\ncart\tWagen\n", "line 2: 'cart' has two translations"),
        (b"cart\tKorb\n" * 300 + b"gift card Gutschein\n", "line 301"),
        (b"cart\ncard\n", "a glossary is"),
        (b"en\tfr\ncart\tpanier\n", "not one each of en and de"),
        ("size\tGröße".encode("cp1252"), "UTF-8"),
        (b"en\tde\ncart\t\n", "holds no term"),
        (b"a" * 201 + b"\tb", "limit of 200"),
    ],
    ids=["conflict", "uneven", "one column", "other languages", "encoding", "no terms", "long"],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "terms.tsv").write_bytes(content)
    with pytest.raises(tolka.TolkaError, match=cause):
        load_glossary(tmp_path / "terms.tsv", "en", "de")


@pytest.mark.parametrize(
    "glossary", [{"a": None}, {1: "a"}, {"a": " "}, {"a": "\ud800"}, {"a": "\0"}, ["a"], "absent.tsv"], ids=ascii
)
def test_a_bad_argument_is_refused(glossary):
    with pytest.raises(tolka.TolkaError):
        load_glossary(glossary)


@pytest.mark.parametrize(
    ("target", "uses", "others"),
    [
        ("Warenkorb", ["des Warenkorbs", "Warenkorbinhalt", "„WARENKORB“"], ["Onlinewarenkorb", "Waren korb"]),
        ("hell", ["Hell!", "ein helles"], ["schnell", "hellwach"]),
        ("Ei", ["ein Ei."], ["Ein", "Eis", "ei"]),
        ("iPhone 15", ["iPhone 15-Hülle"], ["iPhone 150", "IPhone 15"]),
        ("购物车", ["清空购物车了"], ["购物"]),
    ],
)
def test_a_term_is_used_if_it_starts_a_word_with_a_plausible_ending(target, uses, others):
    (term,) = load_glossary({"x": target}).find("x")
    assert [each for each in uses + others if term.uses(each)] == uses


def test_each_occurrence_needs_a_use_of_its_own():
    terms = load_glossary({"account": "Konto", "delete account": "Konto löschen"}).find("delete account, account")
    assert missing_terms(terms, "Konto löschen") == terms[1:]
    assert missing_terms(terms, "Konto löschen, Konto") == []


def test_a_phrase_spells_its_term_or_is_none():
    tokenizer = load_model(T5_SMALL).target_tokenizer
    phrase = phrase_for("hell", tokenizer)
    written = [tokenizer.decode(each[0]) for each in (phrase.spellings, phrase.first, phrase.attached)]
    assert written == ["hell", "Hell", "hell"] and phrase.attached[0] != phrase.spellings[0]
    assert phrase_for("Öl", tokenizer) is phrase_for("%d", tokenizer) is None


@pytest.mark.parametrize(
    ("source", "translation", "links", "expected"),
    [
        ("the cart", "der kleine Wagen", [(1, 0), (1, 2)], "der kleine Warenkorb"),
        ("gift card now", "Geschenk Karte jetzt", [(0, 0), (1, 1), (2, 2)], "Gutschein jetzt"),
        ("cart , cart", "Wagen , Warenkorb", [(0, 0), (2, 2)], "Warenkorb , Warenkorb"),
        ("empty cart now", "leere jetzt", [(0, 0), (2, 1)], "leere Warenkorb jetzt"),
        ("cart cart", "。", [], "Warenkorb Warenkorb。"),
        ("bright room", "Klarer Raum", [(0, 0), (1, 1)], "Hell Raum"),
    ],
    ids=["longest word", "two words", "the other occurrence", "left out", "side by side", "capital"],
)
def test_a_missing_term_replaces_the_words_aligned_with_it(source, translation, links, expected):
    read, written = ([word.span() for word in re.finditer(r"\S+", each)] for each in (source, translation))
    terms = load_glossary(SHOP | {"bright": "hell"}).find(source)
    edits = replacements(terms, translation, [(*read[one], *written[other]) for one, other in links])
    assert Rewrite(translation, edits).text == expected


def translated(translator, text, glossary, **settings):
    (result,) = translator.translate(text, "en", "de", glossary=glossary, **settings)
    return result


@pytest.mark.parametrize(
    ("text", "glossary", "wanted", "unwanted"),
    [
        ("Empty the cart, not the cartridge.", {"cart": "Warenkorb"}, r"den Warenkorb, nicht", "Wagen|korb.*korb"),
        ("The user opens the laptop.", {"laptop": "Klapprechner"}, r"den Klapprechner\.$", "Laptop"),
        ("A dog chases another dog.", {"DOG": "Vierbeiner"}, r"^Ein Vierbeiner .* Vierbeiner\.$", "Hund"),
        ("Now is the time to let the population decide.", {"population": "Volk"}, "das Volk ", "Bevölkerung"),
        ("Quickly open the file.", {"quickly": "flugs"}, "^Flugs | flugs ", "(?i)schnell"),
        ("We buy the fuel.", {"fuel": "Öl"}, r" Öl\.$", "stoff"),
        ("It rains all day. We open the laptop.", {"laptop": "Klapprechner"}, r"den Klapprechner\.$", "Laptop"),
        ("Cart:", {"cart": "Einkaufstasche"}, "^Einkaufstasche:$", "Wagen"),
        ("Hi {name}, the <b>dog</b> is here.", {"dog": "Wauwau"}, "{name}.*<b>Wauwau</b>", "Hund"),
    ],
    ids=[
        "synonym",
        "unfamiliar",
        "twice",
        "another gender",
        "capital",
        "unspellable",
        "second sentence",
        "label",
        "with spans",
    ],
)
def test_a_term_takes_the_place_of_the_models_own_word(t5, text, glossary, wanted, unwanted):
    result = translated(t5, text, glossary)
    assert re.search(wanted, result.text) and not re.search(unwanted, result.text), result.text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("oil", "Öl"),
        ("It rains. <b>Oil</b>! {n}/oil", r"Es regnet\. <b>Öl</b>! \{n}/Öl"),
        ("We buy oil/{n} now.", r"Wir .*Öl/\{n}.*"),
        ("OIL IS EXPENSIVE", "ÖL IST TEUER"),
        ("Exercise is good.", "Üben ist gut."),
        ("I ❤️ you.", r"Ich liebe \w+\."),
        ("404", "Nicht gefunden"),
        ("I like Help! Songs a lot.", r"Ich [^.!]*Hilferufe[^.!]*\."),
    ],
)
def test_terms_that_the_model_never_meets_as_words(t5, text, expected):
    glossary = {"oil": "Öl", "exercise": "Üben", "❤️": "liebe", "404": "Nicht gefunden", "Help! Songs": "Hilferufe"}
    result = translated(t5, text, glossary)
    assert re.fullmatch(expected, result.text) and not result.warnings, result


def test_tags_go_around_the_whole_of_a_term(toy_translator):
    assert (
        "<b>ein alter Tessel</b>"
        in translated(toy_translator, "The cat sees a <b>dog</b>.", {"dog": "ein alter Tessel"}).text
    )


@pytest.mark.parametrize("term", ["ein alter Tessel", "计算机"])
def test_alignment_links_the_whole_of_a_term_so_a_documents_markup_goes_around_it(toy_translator, term):
    text, options = "The cat sees a dog.", {"glossary": {"dog": term}}
    (result,) = toy_translator.translate(text, align=True, **options)
    linked = [result.text[start:end] for one, two, start, end in result.alignment if text[one:two] == "dog"]
    assert "".join(linked) == term.replace(" ", "")
    assert f"**{term}**" in translate_text(toy_translator, "The cat sees a **dog**.", "markdown", **options).text


def test_a_translation_that_has_its_terms_is_left_as_it_is(t5):
    assert translated(t5, "The dog sleeps.", {"dog": "Hund", "cat": "Mieze"}) == translated(t5, "The dog sleeps.", None)


@pytest.mark.parametrize("settings", [{"beam": 1}, {"n_best": 3}, {"temperature": 0.8, "n_best": 3}], ids=str)
def test_every_alternative_and_sample_has_the_term(t5, settings):
    result = translated(t5, "The user opens the laptop.", {"laptop": "Klapprechner"}, **settings)
    assert all(text.count("Klapprechner") == 1 for text in texts([result, *result.n_best]))


def test_a_model_that_cannot_copy_gets_its_own_word_replaced(toy, toy_translator):
    sources = lines(toy / "dev.en")[:30]
    (word, _), *_ = Counter(word for each in sources for word in re.findall("[a-z]{5,}", each)).most_common()
    results = toy_translator.translate(sources, glossary={word: "Tessel"})
    assert [each.text.count("Tessel") for each in results] == [
        len(re.findall(rf"(?i)\b{word}\b", each)) for each in sources
    ]
    assert results == [toy_translator.translate(each, glossary={word: "Tessel"})[0] for each in sources]


def test_a_term_with_no_room_is_reported(toy, toy_translator):
    source, long = lines(toy / "dev.en")[0], " ".join(["e n"] * 50)
    (result,) = toy_translator.translate(source, glossary=dict.fromkeys(re.findall(r"\w+", source), long))
    assert any("glossary" in warning for warning in result.warnings)


def test_the_command_line_takes_a_file(cli, tmp_path):
    (tmp_path / "terms.csv").write_text("German;English\nKlapprechner;laptop\n")
    arguments = "translate", "-m", T5_SMALL, "--to", "de", "The laptop is new.", "--glossary"
    assert "Klapprechner" in cli(*arguments, tmp_path / "terms.csv").out
    assert_refused(cli(*arguments, tmp_path / "absent.csv"), "absent.csv")
