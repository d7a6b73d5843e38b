"""HTML: what is translated, where tags land, and that all else stays as it is."""

import random
import re
from html import unescape

import pytest
from marked_up import Shouting, Unruly, structure

from tolka.documents import html, translate_text
from tolka.documents.contract import BLOCK_TEXTS, MAX_DEPTH
from tolka.errors import TolkaError

# What must be translated stands between « and ».
PAGE = """<!DOCTYPE html>
<HTML lang="en">
<head>
  <meta charset=utf-8><meta name="Description" content="«a small shop»"><meta name="viewport" content="width=1">
  <title>«fish» &amp; «chips»</title>
  <link rel=stylesheet title="dark theme" href='a.css'>
  <style>p > b { content: "red fox" }</style>
  <script>if (a < b) say("<p>red fox</p>")</script>
</head>
<body>
  <!-- a note -->
  <h1 class = big  title='«the name»'>
    «welcome» <em>«home»</em>&nbsp;
  </h1>
  <p>«run» <code>make  <b>all</b></code> «and press» <kbd>enter</kbd>, «or» <img src=a.png alt="«a key»"> «now».
  <p translate="no" title="red fox">red fox <span translate="yes">«blue cat»</span>
  <p>«the» <span class="x notranslate">red fox</span> «says» <i lang="fr">bonjour</i><sup>1</sup> &copy; «me»<br>«bye»
  <pre>red
     fox</pre>
  <ul><li>«one»<li>«two» <b>«three»</b></ul>
  <table><tr><th abbr="«short»">«long»<td>42<td translate=no>red<td>«cat»</table>
  <input placeholder="«your name»" value="red"><input type=submit value="«send»"><input type=submit name=do value=red>
  <textarea placeholder="«type here»">red <b> fox</textarea>
  <p>«see» <svg><title>red</title><path d="M0"/><text>fox</text></svg> «this» {% if a < b && c > 1 %}
  <p>«pick» <ui-control id="x">«save»</ui-control> «or» <x:gap/> «quit»</p>
</body>
</HTML>
<a href="unfinished
""".replace("{% if a < b && c > 1 %}", "{% «if a» < «b» && «c» > 1 %}")


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_page_changes_only_in_its_prose(line_end):
    page = PAGE.replace("\n", line_end)
    expected = re.sub("«(.*?)»", lambda match: match[1].upper(), page).replace('lang="en"', 'lang="de"')
    assert html.translate(re.sub("[«»]", "", page), Shouting()) == expected


@pytest.mark.parametrize(
    ("source", "asked"),
    [
        ("<p>Turn <b>the\n lamp</b> off if a &lt; b.<code>x=1</code></p>", ["Turn the lamp off if a < b."]),
        ("<a href=/>home</a> | <a href=/a>about us</a>", ["home", "about us"]),
        ("<span>Home</span><span>About us</span>", ["Home", "About us"]),
        ("<span>The </span><span>red fox</span>", ["The red fox"]),
        ("<b>one<br>two</b> three", ["one", "two", "three"]),
        ("A fox<sup><a href=#n>[1]</a></sup> ran <!-- far --> away", ["A fox ran away"]),
        ("a</>b<i>c", ["ab", "c"]),
        ("<script/>red fox</script><code>red</code> 42", []),
        ('<SCRIPT src="a.js" /><title/><p>red fox</p><script>a</script><textarea/>cat', ["red fox", "cat"]),
        ("<h2>Red fox<a href=#fox>¶</a></h2><h2><a href=#cat>#</a> Cat</h2>", ["Red fox", "Cat"]),
        ("<span>spade</span><span>$20</span><span>in stock</span>", ["spade", "in stock"]),
        ("<span>The fo</span><span>x</span><span>'s den</span>", ["The fox's den"]),
        ('Go <i class="big material-icons">home</i> now', ["Go now"]),
    ],
)
def test_what_the_model_is_asked(source, asked):
    html.translate(source, translate := Shouting())
    assert translate.asked == asked


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("a <b>red <i>big</i> fox</b> ran", "RAN <b>FOX <i>BIG</i> RED</b> A"),
        (
            "call <a href=x><code>f()</code></a> or <code>g</code>",
            "<code>g</code> OR <a href=x><code>f()</code></a> CALL",
        ),
        ("one<sup>1</sup> two", "TWO ONE<sup>1</sup>"),
        ("press <img src=x> then go", "GO <img src=x> THEN PRESS"),
        ("open <u>f</u>ile now", "NOW <u>F</u>ILE OPEN"),
        ("<img alt=fox>", '<img alt="FOX">'),
    ],
)
def test_markup_moves_with_its_words(source, expected):
    assert html.translate(source, Shouting(backwards=True)) == expected


@pytest.mark.parametrize(
    "page",
    [
        '<noscript><img src=a alt="«a fox»">«turn» <b>«scripts»</b> «on» &amp; «go»</noscript>«cat»',
        '<p>«call» <?php echo $a->b ? "us" : "them"; ?> «or» <%= name %>.<% if (a > b) { %>«fox»<% } %>',
        '<div <?php if ($a > 1) echo "x"; ?> title="«a fox»"><img alt="see <?= $name ?>">«cat»</div>',
        '<p title="«a» | «b»">«50» &lt;% «fox»',
    ],
)
def test_what_a_browser_would_not_read_as_tags_stays_as_it_is(page):
    expected = re.sub("«(.*?)»", lambda match: match[1].upper(), page)
    assert html.translate(re.sub("[«»]", "", page), Shouting()) == expected


def test_statements_keep_their_order():
    assert html.translate("<% if a %>b c<% end %> d", Shouting(backwards=True)) == "<% if a %>C B<% end %> D"


@pytest.mark.parametrize(
    ("source", "target", "page", "expected"),
    [
        ("en", "arb_Arab", "<html lang=en><b dir=ltr></b>", '<html dir="rtl" lang=arb-Arab><b dir=ltr></b>'),
        ("en", "he", "<html dir=LTR><p dir='ltr'><pre dir=ltr>", "<html dir=rtl><p dir='rtl'><pre dir=ltr>"),
        ("fa", "en", "<html dir=rtl><p dir=auto>", "<html dir=ltr><p dir=auto>"),
        ("en", "de", "<html><p dir=rtl>", "<html><p dir=rtl>"),
    ],
)
def test_the_direction_follows_the_target(source, target, page, expected):
    translate = Shouting()
    translate.source, translate.target = source, target
    assert html.translate(page, translate) == expected


@pytest.mark.parametrize(
    ("page", "cause"),
    [("a\n<script>b<p>c", "<script> has no end tag"), ("\n<html translate=no><body>a", "<html> asks")],
)
def test_leaving_the_rest_of_a_page_untranslated_is_reported(page, cause):
    html.translate(page, translate := Shouting())
    assert [(line, message.startswith(cause)) for line, message in translate.warnings] == [(2, True)]


def test_markup_that_gets_no_words_is_reported():
    class Terse(Shouting):
        def written(self, word):
            return word.upper() if word == "fox" else ""

    assert html.translate("a <a href=x>red</a> <b>fox</b>", translate := Terse()).count("<a href=x></a>") == 1
    assert translate.warnings == [(1, "the markup around 'red' is empty: no words were left for it")]


def test_a_page_in_another_encoding_gets_character_references():
    page = '<title>caf&eacute;</title><meta http-equiv=Content-Type content="text/html; charset=ISO-8859-1">'
    assert html.translate(page, Shouting()) == page.replace("caf&eacute;", "CAF&#201;")


@pytest.mark.parametrize(("code", "tag"), [("deu_Latn", "de"), ("fr_XX", "fr"), ("pt_BR", "pt-BR"), ("und", "en")])
def test_the_language_is_named_as_html_names_it(code, tag):
    translate = Shouting()
    translate.target = code
    assert html.translate("<html lang=en>", translate) == f"<html lang={tag}>"


def random_inline(random, depth=0):
    def part():
        inner = random_inline(random, depth + 1) if depth < 3 and random.random() < 0.4 else "fox"
        tag = random.choice(["b", "i", "ph", "sup"])
        words = ["red", "Cat", "a &lt; b", "é", "猫", ".", "&amp;", "\n"]
        others = ["<code>a &lt; b</code>", "<img alt='a b' src=x>", "<!-- c -->", "<br>", "<i></i>"]
        return random.choice([*words, *others, *[f'<{tag} title="t">{inner}</{tag}>'] * 5])

    return "".join(part() + random.choice(["", " ", " "]) for _ in range(random.randint(1, 5)))


def test_a_translation_never_changes_the_structure():
    for seed in range(400):
        source = f"<div>{random_inline(random.Random(seed))}<script>a < b</script></div>"
        translated = html.translate(source, Unruly(random.Random(seed)))
        assert structure(translated) == structure(source), (source, translated)


def test_broken_markup_is_kept():
    def essence(text):
        return re.sub(r'[\s"\0\ufffd]|</>', "", unescape(text).upper())

    bits = ["<", ">", "</", "<b", "<p>", "</b>", "<i>", " ", "'", '"', "=", "<!--", "-->", "&", "\r\n", "\0", "É", "A"]
    for seed in range(500):
        source = "".join(random.Random(seed).choices([*bits, "<title>", "<code>", " title=", "</>"], k=20))
        translated = html.translate(source, Shouting())
        assert essence(translated) == essence(source), source


def test_deep_nesting_is_refused_before_any_work():
    nested = "<p>fox</p>" * (BLOCK_TEXTS + 1) + "\n" + "<b>" * MAX_DEPTH + "a <i>fox"
    with pytest.raises(TolkaError, match=f"line 2: .* more than {MAX_DEPTH} deep"):
        html.translate(nested, translate := Shouting())
    assert not translate.asked
    assert "FOX" in html.translate("<b>a " * MAX_DEPTH + "fox" + "</b>" * MAX_DEPTH, Shouting())
    assert "FOX" in html.translate("<ul>" + "<li><p><font>fox" * 2 * MAX_DEPTH, Shouting())


def test_each_text_comes_with_its_line():
    html.translate("<p>one\n<p>\n\ntwo<br\n>three", translate := Shouting())
    assert translate.lines == [1, 4, 5]


def test_tags_land_on_a_real_models_words(t5):
    source = "<p>Turn <b>the\n lamp</b> off if a &lt; b.<code>x=1</code></p><p>I have <i>seen</i> the old house.</p>"
    translated = translate_text(t5, source, "html", "en", "de").text
    assert re.search(r"<b>die Lampe</b>.* &lt; b.*<code>x=1</code></p>", translated)
    assert translated.endswith("Haus <i>gesehen</i>.</p>")
