"""Markdown: what is translated, and its structure as another parser reads it."""

import random
import re

import pytest
from markdown_it import MarkdownIt
from marked_up import Shouting, Unruly, structure

from tolka.documents import markdown
from tolka.documents.contract import MAX_DEPTH
from tolka.errors import TolkaError

# What must be translated stands between « and ».
DOCUMENT = r"""---
title: red fox
---
# «a *small* shop» {#shop}

«another heading»
---

---
«not front matter»
---

> [!NOTE]
> «run» `make  all` «with» $x_1$ «and **care**»,\
> «then» ~~«rest»~~.[^note]

1. «one» \* «two» &amp; «three»
   - [x] «done» <kbd>ctrl</kbd> «or» <span translate="no">red *fox*</span>

         red fox
   - ![«a cat»](cat.png '«the cat»') «is at» <https://example.org/red> «and» [«here»](/red "«a page»")

| «name» | «use» \| «cost» |
|:--|--:|
| `a\|b` | _«none»_ |

```python
print("red fox")
```

<div align="center" title="«a box»">
  <b>«hello»</b> «there»
</div>

> <p>
> «quoted»
> </p>

<div translate="no">

red fox

</div>

::: warning
«take care» [«now»][guide]
:::

:::tip[red *fox*]
«see» [[red fox]] «for US$5 or US$9»
{: .red}
:::

> {% if red %}
> «a term»
> {% endif %}

«a term»
: «its meaning»

[TOC]

[guide]: /guide "red fox"
[^note]: «a note».
"""


def rendered(text):
    return re.sub("<(/?)del>", r"<\1s>", MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text))


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_document_changes_only_in_its_prose(line_end):
    document, translate = DOCUMENT.replace("\n", line_end), Shouting()
    expected = re.sub("«(.*?)»", lambda match: match[1].upper(), document)
    assert markdown.translate(re.sub("[«»]", "", document), translate) == expected
    assert not translate.warnings


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("> a *red\n> fox* ran  \n> far off", "> RAN *FOX RED* A  \n> OFF FAR"),
        (
            "see [red fox] or [a b][]\n\n[red fox]: x\n[a b]: y",
            "[B A][a b] OR [FOX RED][red fox] SEE\n\n[red fox]: x\n[a b]: y",
        ),
        ("fox #", r"\# FOX"),
        ("fox .1", r"1\. FOX"),
        ("|fox \\| a|\n|-|", "|A \\| FOX|\n|-|"),
        ("a_b }}c_d{{ e * f", "F * E {{C_D}} A_B"),
        ("fox _(red)_\n", "_)RED(_ FOX\n"),
    ],
)
def test_markup_moves_with_its_words_and_text_stays_text(source, expected):
    assert markdown.translate(source, Shouting(backwards=True)) == expected


def test_emphasis_that_its_neighbours_would_undo_becomes_a_tag():
    class Unspaced(Shouting):
        def written(self, word):
            return "猫" * len(word.strip())

    assert markdown.translate("a _b_ c", Unspaced()) == "猫<em>猫</em>猫"


def random_inline(random, depth=0, links=True):
    def part():
        def inner(links):
            return random_inline(random, depth + 1, links) if depth < 2 and random.random() < 0.5 else "fox"

        mark = random.choice(["*", "**", "_", "~~"])
        choices = [
            "red",
            "Cat",
            "猫",
            r"\*",
            "&lt;",
            "a.",
            "`a*b`",
            "![a b](x)",
            "a<!-- c -->",
            f"<u>{inner(links)}</u>",
        ]
        choices += [f"{mark}a {inner(links)} b{mark}"] * 3 if depth < 1 else ["**b**"]
        return random.choice(choices + [f'[{inner(False)}](x "t")', "[r]", "[r][]", "<http://a.b>"] * links)

    return " ".join(part() for _ in range(random.randint(1, 4)))


def test_a_translation_never_changes_the_structure():
    frames = ["a @", "# @", "a @\n===", "- a @\n  b @", "> a @  \n> b @", "|a|@|\n|-|-|\n|@|b|", "[s]: x\na @", "- a"]
    frames.append("> <div>\n> a <b>b\n> c</b>\n> </div>")
    left = 0
    for seed in range(600):
        draw = random.Random(seed)
        source = re.sub("@", lambda _, draw=draw: random_inline(draw), draw.choice(frames)) + "\n\n[r]: x\n"
        translated = markdown.translate(source, translate := Unruly(draw))
        assert structure(rendered(translated)) == structure(rendered(source)), (source, translated)
        left += sum("left as it is" in message for _, message in translate.warnings)
    assert left < 6


def test_any_text_is_kept():
    bits = [
        *"*_`[]()<>!#|\\-$&; \n\n\t",
        "\r\n",
        "A",
        "É",
        "> ",
        "- ",
        "~~",
        "<b>",
        "</b>",
        "[^1]",
        ": ",
        "<div>",
        "    ",
    ]

    class Same(Shouting):
        def written(self, word):
            return word

    for seed in range(1500):
        source = "".join(random.Random(seed).choices(bits, k=30))
        assert markdown.translate(source, Same()) == source


@pytest.mark.parametrize("nested", ["> " * 5000, "- " * 5000, "<div>" * 5000, "*a " * 5000 + "b* " * 5000])
def test_deep_nesting_is_refused(nested):
    with pytest.raises(TolkaError, match=f"line 3: .* more than {MAX_DEPTH} deep"):
        markdown.translate(f"fox\n\n{nested}fox", Shouting())


def test_links_that_lose_their_heading_are_reported():
    links = "[a](#red-fox) [b](#caf%C3%A9-bar) [c](#blue-cat) [d](#old-dog) [e](#42)"
    headings = '# Red fox!\n\nCafé `bar`\n--\n# Blue cat {#blue-cat}\n# <a id="old-dog"></a> Old dog\n# 42\n# No link'
    markdown.translate(f"{links}\n\n{headings}", translate := Shouting(backwards=True))
    assert [(line, re.findall('id="(.*)"', text)) for line, text in translate.warnings] == [
        (3, ["red-fox"]),
        (5, ["café-bar"]),
    ]


@pytest.mark.parametrize("rest", ["use the <script> tag", "<div><code>\n\nred fox"])
def test_prose_after_an_element_without_an_end_is_reported(rest):
    markdown.translate(f"fox\n\n{rest}", translate := Shouting())
    assert [(line, "has no end tag" in message) for line, message in translate.warnings] == [(3, True)]


def test_each_text_comes_with_its_line():
    markdown.translate("---\na: b\n---\none\n\n- two\\\n  three", translate := Shouting())
    assert translate.lines == [4, 6, 7]
