"""Text as people write it: placeholders, tags, emoji, capitals and numbers, and the checks on each translation."""

import random
import re
import string
import xml.etree.ElementTree as ElementTree
from collections import Counter

import pytest
from conftest import T5_SMALL, lines, texts

import tolka
from tolka.config.data import VocabularyConfig
from tolka.data.vocabulary import learn_vocabulary
from tolka.search.beam import Hypothesis
from tolka.store.load import load_model
from tolka.text.alphabet import Alphabet
from tolka.text.capitals import in_ordinary_case
from tolka.text.numbers import changed_numbers, localised
from tolka.text.placeholders import find_invented, find_placeholders
from tolka.text.rewrite import Rewrite
from tolka.text.sentences import find_sentences
from tolka.text.spans import merged
from tolka.translation.checks import without_loops

PROTECTED = [
    *("%s", "%(name)s", "%2$d", "%-5.2f", "%@", "%1", "%%", "%NAME%", "%{count}", "{}", "{0:>8}", "{user.name!r}"),
    *("{n, number, integer}", "{ $name }", "{{user}}", "{{ a | b }}", "{% if x %}", "${dir}", "$HOME", "<%= x %>"),
    *("https://example.org/red-house?new=old&a=(1)", "www.example.org", "blue.cat@example.org", "AB-1234", "4f9a2c7e"),
    *("20481024", "630-815-2211", "`ls -l`", ":ref:`the cat`", "<code>the dog</code>", "</s>", "<pad>", '<x id="1"/>'),
    *("--dry-run", "html_theme", "conf.py", "/usr/local/bin", r"C:\Users\cat", "len()", "&nbsp;", "@someone", "3.11.2"),
]
LACKING = [
    "👩🏽‍🚒",
    "🇰🇪",
    "1️⃣",
    "❤️",
    "Ŋɔɔ",
    "龘",
    "Dvořák",
    "Dvor\u030ca\u0301k",
    "m²",
    "½",
    "₹500",
    "™",
    "\u202b",
    "\ue000",
]


def german(translator, text, **options):
    return translator.translate([text], target="de", **options)[0]


@pytest.fixture(params=["t5", "toy_translator"])
def any_model(request):
    """The toy model has never copied anything."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def tokenizer():
    return load_model(T5_SMALL).target_tokenizer


@pytest.fixture
def answering(t5, tokenizer, monkeypatch):
    """t5-small's tokenizer, with a search that gives a set answer for each source."""
    german(t5, "Hi {name}.")  # Finds the stand-ins.

    def translate(text, answer, complete=True, **options):
        def search(rules, tasks, cancel):
            read = (tokenizer.decode(task.source).split(": ", 1)[1] for task in tasks)
            return [[Hypothesis(tokenizer.encode(answer(each)), -1.0, complete)] for each in read]

        monkeypatch.setattr(t5._scheduler, "search", search)
        return german(t5, text, **options)

    return translate


@pytest.mark.parametrize(
    ("language", "sentences"),
    [
        ("en", ["The shop on St. Mark's Rd. closed at 5 p.m. on Monday. ", "It rained. ", "Nobody came."]),
        (
            "en",
            ['He said: "It rained. ', 'Nobody came." ', '"Really?" she asked. ', "A ring! - as ever. ", "ok"],
        ),
        ("zh", ["你好。", "他说：“走吧。", "快点！”", "“好。”"]),
    ],
)
def test_sentences(language, sentences):
    text = "".join(sentences)
    assert [text[start:end] for start, end in find_sentences(text, language)] == sentences


def test_a_long_chant_is_translated_to_its_end(t5):
    result = german(t5, "red fox " * 900 + "ZEBRA")
    assert result.text.count("Fuchs") == 900 and result.text.endswith("ZEBRA")


def test_line_breaks_and_tabs_stay_in_place(any_model):
    result = german(any_model, "\ufeffone\r\n\n\na longer line\n \ntwo\u2028the dog\x85a cat\ta bird")
    assert re.fullmatch("\ufeff.+\r\n\n\n.+\n \n.+\u2028.+\x85.+\t.+", result.text)


@pytest.mark.parametrize("spacing", ["\n", " \r\n  ", "\u2028", "\t"])
def test_without_splitting_a_wrapped_sentence_is_one_segment(t5, spacing):
    text = f"The dog that I saw{spacing}yesterday is here."
    whole, wrapped = texts(t5.translate([" ".join(text.split()), text], target="de", split=False))
    assert wrapped.count(spacing) == 1 and wrapped.replace(spacing, " ") == whole


@pytest.mark.parametrize("span", PROTECTED)
def test_a_span_is_found_whole(span):
    text = f"See ({span}), or {span}."
    assert [text[each.start : each.end] for each in merged(text, find_placeholders(text))] == [span] * 2


@pytest.mark.parametrize(
    "text",
    [
        "It is 50% done, e.g. 5%off and/or 100 % sure [sic] at 10:30 a.m. on 3.4.2014.",
        "The 10-year-old paid US$5 or $1,200.50 for a G20 T-shirt in the mid-1990s -- if a < b > c...",
        "a woman &apos;s dog earns 8.90/hour or EUR100,000.that is ok.the end",
        "If a<b and c>d, or x <y is wrong and z> 3, take a 5 %ige solution at 20 %off or 2 * 3 * 4.",
        "He said `hello there' and then `goodbye', but I don`t know and can`t say.",
    ],
)
def test_prose_has_no_spans(text):
    assert find_placeholders(text) == []


def test_a_tag_with_bare_attributes_is_told_from_prose_by_its_partner():
    text = "<video muted loop>a</video> x <y is {n} z> b"
    found = [text[each.start : each.end] for each in merged(text, find_placeholders(text))]
    assert found == ["<video muted loop>", "</video>", "{n}"]


def test_every_kind_of_span_arrives_once(any_model):
    spans = PROTECTED + LACKING
    for span, result in zip(
        spans, any_model.translate([f"The dog sees {each} now." for each in spans], target="de"), strict=True
    ):
        assert result.text.count(span) == 1 and "⁇" not in result.text, result
        assert not any("misplaced" in warning for warning in result.warnings), result


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Hi {{user}}, %2$d of {n} files are in ${dir}.", r"\w+ \{\{user}}, %2\$d von \{n} Dateien .* in \$\{dir}\."),
        ("{name} has sent you a message.", r"\{name} hat .* Nachricht \w+\."),
        ("I have seen {name}.", r"Ich habe \{name} gesehen\."),
        ("Type </s> or <pad> to stop the run.", r"Geben Sie </s> oder <pad> ein, .*"),
        ("Nice 👩🏽‍🚒 work. Thank you 🇰🇪", r"\w+ 👩🏽‍🚒 Arbeit\. [\w ]+ 🇰🇪"),
        ("We like the music of Dvořák.", r"Wir .* Musik von Dvořák\."),
        ("We read %d file%s in %.1fms", r"Wir \w+ %d Datei%s in %\.1fms.*"),
        (
            "Press <b>Save</b> to keep the <a href='x'>new <i>file</i></a>.",
            r".* <b>\w+</b>, .* <a href='x'>neue <i>Datei</i></a> .*",
        ),
        ("<p>Thank you.<br>The <b>dog</b> sleeps.</p>", r"<p>Vielen Dank\.<br>Der <b>Hund</b> \w+\.</p>"),
        (
            "You have {n, plural, =0 {no files} other {# files}}.",
            r"Sie haben \{n, plural, =0 \{keine Dateien} other \{# Dateien}}\.",
        ),
        (
            "{g, select, f {She has {n, plural, other {# books}}} other {Nobody}}",
            r"\{g, select, f \{Sie hat \{n, plural, other \{# Bücher}}} other \{Niemand}}",
        ),
        ("Pay 1,000,110 euros to account XK0077700.", r".* 1.000.110 Euro .*XK0077700\."),
        ("Please DO NOT CLOSE THE DOOR when the train is moving.", r"Bitte .*TÜR.*, wenn .*der Zug .*"),
        ('Read <a href="%s">the book</a> by %s.', r'Lesen Sie <a href="%s">\w+ Buch</a> von %s\.'),
        ("It is _really_ old and **very good** for _me.", r".* _wirklich_ alt und \*\*sehr gut\*\* für _me\."),
        ("I don`t know.", r"Ich weiß (\w+ )?nicht\."),
        ("seldom", "selten"),
        ("slowly slowly", "langsam,? langsam"),
        ("Ha, ha, ha!", "Ha,? ha,? ha!"),
    ],
)
def test_spans_land_where_german_wants_them(t5, text, expected):
    result = german(t5, text)
    assert re.fullmatch(expected, result.text) and not result.warnings, result


def test_capitals_mean_what_ordinary_case_does(t5):
    ordinary = ["Do not open the door", "The street in Berlin is big.", "I have sent {name} a letter."]
    loud = [text.upper().replace("{NAME}", "{name}") for text in ordinary]
    expected = [text.upper().replace("{NAME}", "{name}") for text in texts(t5.translate(ordinary, target="de"))]
    assert texts(t5.translate(loud, target="de")) == expected


def test_two_words_in_capitals_are_translated_as_words(t5):
    ordinary, loud = texts(t5.translate(["I am very happy today.", "I am VERY HAPPY today."], target="de"))
    assert loud.lower() == ordinary.lower() and "SEHR" in loud and loud.startswith("Ich")


def test_text_that_is_copied_is_aligned_with_itself(t5):
    (result,) = t5.translate(text := "Write to us. a@b.org", target="de", align=True)
    assert ("org", "org") in [(text[a:b], result.text[c:d]) for a, b, c, d in result.alignment]


@pytest.mark.parametrize("text", ["我买了一个CAR和HOUSE。", "We met the WHO, IT, US/ACT people.", "The US GDP fell."])
def test_abbreviations_are_not_text_in_capitals(tokenizer, text):
    assert not list(in_ordinary_case(text, tokenizer, "en"))


def test_prose_in_brackets_is_not_taken_for_an_invented_placeholder():
    translation = "Nimm {rot}, falls a<b und c>d."
    assert not list(find_invented(translation, "Take {the red one} if a<b and c>d."))
    assert len(list(find_invented(translation, "Take the red one."))) == 2


def test_a_word_that_cannot_be_read_is_reported_unless_it_is_a_name(t5):
    assert "'龘'" in german(t5, "The sign reads Ŋɔɔ 龘.").warnings[0]
    assert "Ŋɔɔ" not in german(t5, "The sign reads Ŋɔɔ 龘.").warnings[0]


def test_a_wanted_unknown_piece_is_reported(t5):
    result = german(t5, "Open the window.")
    assert "⁇" not in result.text and "vocabulary lacks" in result.warnings[0]


def test_stand_ins_are_not_confused_with_the_text(t5):
    result = german(t5, "Rooms X2, Y3 and 37 have {n} beds for {name}.")
    assert re.fullmatch(r".*X2, Y3 und 37 .*\{n} Betten für \{name}\.", result.text)


def test_raw_text_is_not_protected(t5):
    assert "{n}" not in german(t5, "I have {n} files.", raw=True).text


@pytest.mark.parametrize(
    "settings", [{"n_best": 3}, {"n_best": 3, "temperature": 1.5}, {"mbr": 4, "n_best": 2}, {"beam": 1}], ids=str
)
def test_every_alternative_is_protected(any_model, settings):
    result = german(any_model, "The <b>dog</b> sees %s and %d at {place} 😀 now.", **settings)
    for text in texts([result, *result.n_best]):
        assert Counter(re.findall(r"</?b>|%\w|\{place}|😀", text.replace("%%", ""))) == Counter(
            ["<b>", "</b>", "%s", "%d", "{place}", "😀"]
        )
        assert text.index("%s") < text.index("%d") and text.index("<b>") < text.index("</b>")


def test_a_prefix_may_hold_a_placeholder(t5):
    result = german(t5, "Hello {name}, the train is late.", prefix="Liebe {name},")
    assert result.text.startswith("Liebe {name}, ") and result.text.count("{name}") == 1


def test_an_ensemble_protects_and_aligns(toy_model):
    result = german(tolka.Translator([toy_model] * 2, threads=1), "The <b>dog</b> sees {name}.")
    assert "<b>Hund</b>" in result.text and result.text.count("{name}") == 1


def test_spans_that_do_not_fit_the_length_limit_are_kept_and_reported(t5):
    result = german(t5, "Send %s and %d to {user}.", max_length=3)
    assert re.findall(r"%\w|\{\w+}", result.text) == ["%s", "%d", "{user}"]
    assert any("misplaced" in warning for warning in result.warnings)


def test_the_callers_stretches_are_kept_and_located(any_model):
    text = "The dog sees the cat. the bird\nruns. {n, plural, other {A dog sees red}}"
    kept = ((13, 20), (22, 35), (4, 4), (text.index("red"), text.index("red") + 3))
    result = german(any_model, tolka.Annotated(text, kept))
    assert [result.text[start:end] for start, end in result.kept] == [text[start:end] for start, end in kept]
    assert "Hund" in result.text
    with pytest.raises(tolka.TolkaError, match="outside"):
        german(any_model, tolka.Annotated("dog", ((1, 9),)))


def test_alignment_counts_in_the_callers_text_and_the_result(t5):
    text = "  THE STREET IS BIG.  My <b>dog</b> 😀 has seen {name}."
    result = german(t5, text, align=True)
    pairs = {(text[one:two], result.text[three:four]) for one, two, three, four in result.alignment}
    assert {("STREET", "STRASSE"), ("dog", "Hund"), ("seen", "gesehen"), ("{name}", "{name}")} <= pairs
    assert german(t5, text).alignment == []


def test_glossary_terms_are_whole_words_and_may_be_unspellable(t5):
    glossary = {"cart": "Warenkorb", "cartridge": "Ŋɔɔ", "Dvořák": "Dworschak"}
    assert german(t5, "Empty the cart, not the cartridge.", glossary={"cart": "Warenkorb"}).text.count("Warenkorb") == 1
    result = german(t5, "Dvořák put the cartridge and `cart` into the cart.", glossary=glossary)
    assert [result.text.count(word) for word in (*glossary.values(), "`cart`")] == [1] * 4 and not result.warnings


@pytest.mark.parametrize(
    ("text", "answer", "expected"),
    [
        ("Hello {name}.", lambda read: f"{read[6:-1]}, hallo {read[6:]}", "{name}, hallo."),
        ("Copy %s to %d.", lambda read: "Nach {3} kopiere {1}.".format(*read[:-1].split()), "Nach %s kopiere %d."),
        ("Copy `%s` to {}.", lambda read: "Nach {3} kopiere {1}.".format(*read[:-1].split()), "Nach `%s` kopiere {}."),
        ("Copy %1$s to %2.", lambda read: "Nach {3} kopiere {1}.".format(*read[:-1].split()), "Nach %2 kopiere %1$s."),
        ("Copy {a} to {b}.", lambda read: "Nach {3} kopiere {1}.".format(*read[:-1].split()), "Nach {b} kopiere {a}."),
        ("{name} files", lambda read: read.replace(" files", "-Dateien"), "{name} Dateien"),
        ("See {name} now", lambda read: read.replace(" ", ""), "See {name} now"),
        ("Open {dir}, now.", lambda read: read.replace(",", " ,"), "Open {dir}, now."),
        ("Saved in {dir}", lambda read: f"{read}.", "Saved in {dir}"),
        ("A dozen for {name}", lambda read: read.replace("A dozen", "12"), "12 for {name}"),
        ("Eggs for {name}", lambda read: read.replace("Eggs", f"Eggs {read[-1]}"), "Eggs for {name}"),
        ("Hello world.", lambda read: "Hallo %s Welt.", "Hallo Welt."),
        ("It is safe.", lambda read: "Es ist 100 %ig sicher.", "Es ist 100 %ig sicher."),
        ("%d percent done", lambda read: read.replace("percent", "%"), "%d %% done"),
        ("It is late.", lambda read: "Es ist sehr sehr sehr sehr spät.", "Es ist sehr spät."),
        ("It is very, very, very late.", lambda read: "Es ist sehr sehr sehr spät.", "Es ist sehr sehr sehr spät."),
    ],
)
def test_what_a_model_does_to_spans_is_mended(answering, text, answer, expected):
    assert answering(text, answer).text == expected


def test_a_changed_number_is_decoded_again_or_flagged(answering):
    mended = answering("Pay 1,000,110.5 euros.", lambda read: read.replace("110", "101"))
    assert (mended.text, mended.warnings) == ("Pay 1.000.110,5 euros.", [])
    assert "1,000,110" in answering("Pay 1,000,110 euros.", lambda read: "Zahle 1.000.101 Euro.").warnings[0]


def test_a_number_that_the_model_never_writes_is_forced_and_flagged(toy_translator):
    result = german(toy_translator, "The dog sees 1,000,110 cats.")
    assert "1.000.110" in result.text and "1,000,110" in result.warnings[0]


def test_a_name_with_a_letter_that_only_the_source_vocabulary_has(toy):
    config, words = VocabularyConfig(size=400), lines(toy / "dev.en")
    source, target = (learn_vocabulary(words + extra, config, 1) for extra in (["ř"] * 9 + ["Mädchen"] * 500, []))
    text = "Mädchen Dvořk"
    assert [text[span.start : span.end] for span in Alphabet(source, target).find(text)] == ["Dvořk"]


def test_an_omission_is_translated_in_halves_or_flagged(answering):
    text = "The first train left the station early, and the second one never came at all."
    assert answering(text, lambda read: read if len(read) < 50 else "Der Zug.") == tolka.Translation(text, -1.0, [])
    assert "leave something out" in answering(text, lambda read: "Zug.").warnings[0]


def test_three_equal_letters_are_no_loop(tokenizer):
    tokens = [tokenizer.token(piece) for piece in ("▁Sch", "i", "f", "f", "f", "a", "h", "r", "t")]
    assert without_loops(tokens, "shipping", True, tokenizer) == tokens


def test_a_loop_to_the_length_limit_is_cut_and_flagged(answering):
    result = answering("seldom", lambda read: "nur selten " * 7 + "nur", complete=False)
    assert result.text == "nur selten" and len(result.warnings) == 2


@pytest.mark.parametrize(
    ("source", "translation", "language", "same"),
    [
        ("1,200.50", "1.200,5 0", "de", False),
        ("1,200.50", "1 200,50", "fr", True),
        ("0.05", "0,5", "de", False),
        ("1.5", "15", "de", False),
        ("1,168,000", "168.000", "de", False),
        ("at 5 p.m. or 8:00", "um 17.00 oder 8 Uhr", "de", True),
        ("3/5/2014", "05.03.2014", "de", True),
        ("the 1990s", "die 90er", "de", True),
        ("2 men, 35 dogs, 3rd", "Zwei Männer, fünfunddreißig Hunde, dritten", "de", True),
        ("3 men", "Zwei Männer", "de", False),
        ("1.5 million, 2", "150万，两个", "zh", True),
        ("2014", "٢٠١٤", "ar", True),
        ("$19.99", "19,99", "de", False),
        ("£5 and 30 €", "5 Pfund und 30 EUR", "de", True),
        ("£5 and 30 €", "5 Pfund und 30", "de", False),
        ("$5", "5美元", "zh", True),
        ("$5", "5 долларов", "ru", True),
    ],
)
def test_numbers_are_compared_by_value(source, translation, language, same):
    assert (not list(changed_numbers(source, translation, ("en", language)))) == same


def test_only_amounts_change_their_separators():
    assert localised("$1,200.5", ("en", "de")) == "$1.200,5"
    assert [localised(each, ("en", "de")) for each in ("1,200.5", "3.4.2014", "8:30")] == [
        "1.200,5",
        "3.4.2014",
        "8:30",
    ]


def test_false_alarms_on_news_are_rare(data):
    pairs = list(zip(*(lines(data / "wmt14" / f"newstest2013.{side}") for side in ("en", "de")), strict=True))
    assert sum(bool(list(changed_numbers(*pair, ("en", "de")))) for pair in pairs) < len(pairs) / 100


def test_rewriting_keeps_track_of_untouched_characters():
    chance = random.Random(0)
    for _ in range(300):
        places = sorted(chance.choices(range(27), k=6))
        edits = [(start, end, "#" * chance.randrange(3)) for start, end in zip(places[::2], places[1::2], strict=True)]
        rewrite = Rewrite(string.ascii_lowercase, edits)
        for new, letter in enumerate(rewrite.text):
            if (old := string.ascii_lowercase.find(letter)) >= 0:
                assert (rewrite.forward(old, old + 1), rewrite.backward(new, new + 1)) == (
                    (new, new + 1),
                    (old, old + 1),
                )


def test_spans_survive_among_arbitrary_words(toy_translator):
    chance, words = random.Random(0), ["the dog", "sees", "A CAT IS HERE", "cat.", "Birds,", "7", "\n", "é", "“no”"]
    inputs = [chance.choices([*PROTECTED, *LACKING, *words * 8], k=chance.choice([3, 10, 60])) for _ in range(60)]
    for parts, result in zip(inputs, toy_translator.translate(map(" ".join, inputs), align=True), strict=True):
        text = " ".join(parts)
        assert [result.text.count(each) for each in ("\n", *PROTECTED, *LACKING)] == [
            text.count(each) for each in ("\n", *PROTECTED, *LACKING)
        ], (text, result.text)
        assert re.findall("%s|%-5.2f|%@|{}", result.text) == re.findall("%s|%-5.2f|%@|{}", text)
        assert all(
            one < two <= len(text) and three < four <= len(result.text) for one, two, three, four in result.alignment
        )


def test_nested_tags_stay_well_formed(toy_translator):
    chance = random.Random(1)

    def element(depth):
        if not depth or chance.random() < 0.4:
            return chance.choice(["the dog ", "sees", " a cat. ", " ", "", "The bird, ", "😀", "{n} "])
        name = f"t{chance.randrange(10**6)}"
        return f"<{name}>{''.join(element(depth - 1) for _ in range(chance.randrange(4)))}</{name}>"

    def parents(text):
        return {child.tag: parent.tag for parent in ElementTree.fromstring(f"<r>{text}</r>").iter() for child in parent}

    inputs = ["".join(element(3) for _ in range(4)) for _ in range(200)]
    for text, translation in zip(inputs, texts(toy_translator.translate(inputs)), strict=True):
        assert parents(translation) == parents(text), (text, translation)


def test_arbitrary_unicode_keeps_its_lines_and_stretches(toy_translator):
    chance, inputs = random.Random(2), []
    planes = [range(0x80), range(0x80), range(0x80), range(0x3000), range(0xD800), range(0xE000, 0x20000)]
    for _ in range(300):
        text = "".join(
            chr(chance.choice(chance.choice(planes[: chance.choice([1, 6])]))) for _ in range(chance.randrange(90))
        )
        places = sorted(chance.choices(range(len(text) + 1), k=4))
        inputs.append(tolka.Annotated(text, ((places[2], places[3]), (places[0], places[1]))))
    for (text, kept), result in zip(inputs, toy_translator.translate(inputs, align=True), strict=True):
        assert re.findall("[\n\r\x85\u2028]", result.text) == re.findall("[\n\r\x85\u2028]", text)
        assert [result.text[start:end] for start, end in result.kept] == [text[start:end] for start, end in kept]


def test_choices_nested_past_the_limit_are_refused(toy_translator):
    with pytest.raises(tolka.TolkaError, match="limit of 16"):
        toy_translator.translate("{n, select, other {" * 500 + "dog" + "}}" * 500)
