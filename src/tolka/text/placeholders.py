"""Finding placeholders, addresses, identifiers, code and tags by pattern.

No pattern reads past a character that could start it again, or it is anchored at the start of a word, so the time is
linear in the text.
"""

import functools
import re
from collections.abc import Iterator

from tolka.text.spans import HELD, Range, Role, Span

# Every pattern needs one of these. Most sentences have none.
might_have_placeholders = re.compile(rf"[%{{}}$<`@_*\\#&\[/:({HELD}\d.-](?:(?<![.-])|(?<=\.)\w|(?<=-)-)").search

_PRINTF = r"""
    %(?:\d+\$|\([\w.-]+\))[-+\#0\ ']{0,5}(?:\d+|\*)?(?:\.(?:\d+|\*))?(?:hh|ll|[hlLzjt])?[A-Za-z@]
  | (?<=\d)%[sdr](?![A-Za-z])
  | (?<!\d)(?!(?<=\d\s)%[aeiou][a-z])  # Not the sign in `5 %ig` or `20 %off`.
    %[-+\#0']{0,5}(?:\d+|\*)?(?:\.(?:\d+|\*))?(?:(?:hh|ll|[hlLzjt])[diouxXfg]|[A-Za-z@])
"""
_BRACES = r"""
    \{\{\{?[^{}\n]*\}\}\}? | \{%[^{}\n]*%\} | \{\#[^{}\n]*\#\}
  | [$\#%]?\{(?:[^{}\s]|\{\w*\}|(?<=:)\ )*\} | \$\{[^{}\n]*\} | \{\ *[$-]?[\w.]+\ *(?:,[^{}\n]*)?\}
"""
_TAG = r"""<(?P<closes>/)?(?P<name>[A-Za-z][\w:.-]*+|\d++)(?:\s(?:[^<>"']|"[^<"]*+"|'[^<']*+')*+)?/?>"""
_URL_CHARACTER = (
    rf"""[^\s<>"`()\[\]{HELD}\u2018-\u201f«»\u3000-\u303f\uff00-\uffef\u3040-\u9fff\U0001f000-\U0001faff]"""
)
_ID = "A-Za-z0-9"
# Of file and host names. Any other word after a full stop more likely lacks its space.
_ENDINGS = (
    "com|org|net|edu|gov|io|dev|app|txt|md|rst|tex|pdf|docx?|xlsx?|pptx?|[ct]sv|jsonl?|xml|ya?ml|toml|ini|cfg|conf|log"
    "|html?|s?css|[jt]sx?|py|rb|rs|java|php|cpp|sh|sql|pot?|exe|dll|zip|tar|gz|bak|png|jpe?g|gif|svg|mp[34]|wav"
)
_PATTERNS = {
    # Not backticks that serve as apostrophes, or that open `two' `quotations'.
    "code": r"""
        (?<!`)(?::[a-z][\w:-]{0,30}:)?(?P<ticks>`{1,3})(?<![A-Za-z]`)(?![^`\n']*+'[^`\n]*+(?:(?<=\ )`\S|`[A-Za-z]))
        [^`\n]++(?P=ticks)(?!`)_{0,2}
    """,
    "element": r"<(?P<verbatim>code|kbd|samp|var|tt|script|style)\b[^<>]*+>[^<]*+</(?P=verbatim)>|<!--[^<>]*-->",
    "tag": _TAG,
    "bracket_tag": r"\[(?P<bracket_closes>/)?(?P<bracket_name>[a-z]{1,10})(?:=[^\[\]\n]*)?\]",
    "address": rf"""
        <?(?<![{_ID}+.-])(?:[A-Za-z][{_ID}+.-]*+://|www\.|mailto:)
            (?:{_URL_CHARACTER}|\({_URL_CHARACTER}*+\))+(?<![.,;:!?'])(?:>(?!\w))?
      | <?(?<![{_ID}_.+%-])[{_ID}_.+%-]++@[{_ID}-]++(?:\.[{_ID}-]++)+>?
      | (?<![\w.-])[a-z0-9-]++(?:\.[a-z0-9-]++)++(?<=[a-z]{{2}})/{_URL_CHARACTER}*(?<![.,;:!?'])
    """,
    "value": rf"""
        %% | %[A-Z_][A-Z_0-9]++% | {_BRACES} | {_PRINTF} | (?<!\d)%L?\d\d?(?!\d) | <%[^<>\n]*%> | \[\[[\w.]+\]\]
      | \$\(\w+\) | (?<![{_ID}])\$[A-Za-z_][{_ID}_]*+\$?
    """,
    "escape": r"\x1b\[[\d;]*m",
    "line_break": r"(?<![\\:])(?<!\\[nrt])(?:\\[nrt])++(?![a-z]*+\\[^nrt])",
    "path_or_option": rf"""
        (?<![{_ID}_./\\~-])(?:
            --[A-Za-z][{_ID}_-]*+(?:=[{_ID}_]+)? | :[a-z][{_ID}_-]++:?(?!\S{{0,80}}[`)])
          | (?:~|\.\.?)?(?:/(?:\.*+[{_ID}_-]++|\.\.(?=/))++){{2,}}+/? | (?:[A-Z]:|\\)(?:\\(?:\.*+[{_ID}_-]++)*+)++
          | [{_ID}_.]++\(\) | (?=[{_ID}.]*+_)(?=[._]*+[{_ID}])[{_ID}_]++(?:\.[{_ID}_]++)*+
        )
    """,
    "identifier": rf"""
        &(?!apos;|quot;)(?:[A-Za-z]{{2,8}}|\#\d{{1,7}}|\#x[0-9A-Fa-f]{{1,6}});
      | (?<![{_ID}_.-])(?:
            [@\#][A-Za-z][{_ID}_]++
          | (?=(?:[A-Z-]*+\d){{3}})[A-Z][A-Z0-9]*+(?:-[A-Z0-9]++(?![a-z]))*+(?![a-z]|[.,]\d)
          | (?=(?:[A-Za-z-]*+\d++[A-Za-z]){{2}})[{_ID}]{{6,}}+(?:-[0-9A-Fa-f]{{4,}}+)*+
          | [{_ID}-]{{2,}}+(?:\.[{_ID}-]++)*\.(?:{_ENDINGS})(?![{_ID}])
          | v?\d++(?:\.\d{{1,2}}(?!\d)){{2,}}+(?!\.?\d)
        )
    """,
    "digits": r"""
        (?<![\d.,-])(?:\d{2,}+(?:-\d{2,}+){2,} | \d{5,}+
          | \(\d{3}\)\ ?\d{3}-\d{4} | \+\d{1,3}(?:[\ -]\d{2,}+){2,})(?![.,]\d)
    """,
}
has_unnumbered = re.compile(r"%(?!\d+\$|\(|L?\d+(?![\w.])|[{%]|[A-Z_][A-Z_0-9]+%|$)|\{(?:[:!][^{}]*)?\}").search
_COUNT = re.compile(
    r"%.*[diufeg]|\W*(?:n|i|(?:\w*_)?(?:num|count|total|number|amount)(?:_\w*)?|\w*Count|num[A-Z]\w*)\b\W*s?"
    r"|\{.*(?::.*[dfn%]|,\s*number.*)\}"
)
_EMPHASIS = re.compile(r"(?<![\w.*])(_|\*{1,3})([^\W_][^_*\n<>\[\]`]*+)(?<=\S)\1(?![\w*])")
_BARE_WORDS = re.compile(r"<\w+(?:\s+[^\s=/]+){2,}\s*>")
_UNIT = re.compile(r"[A-Za-z]{1,2}(?![A-Za-z])")  # As in `%dms`.
_INITIAL = re.compile(r"(?<![^ (])[A-Za-z]")  # As in `v%s`.
_INDICES = re.compile(r"(?:\[\w*\])*")
_BREAKING_TAGS = {"br", "hr", "p", "div", "li", "ul", "ol", "td", "th", "tr", "table", *(f"h{n}" for n in range(1, 7))}
_ROLES = {"address": Role.ADDRESS, "escape": Role.MARK, "line_break": Role.BREAK}
_ROLES |= dict.fromkeys(["identifier", "digits"], Role.IDENTIFIER)


def find_placeholders(text: str) -> list[Span]:
    """In no particular order. A tag without a partner, such as `<pad>`, counts as a word."""
    spans = [span for each in _EMPHASIS.finditer(text) for span in _pair(each.span(1), (each.end(2), each.end()))]
    tags = _Tags()
    closed = set(re.findall(r"</(\w+)", text))
    emphasised = {edge for span in spans for edge in span[:2]}
    for match in _compiled("|".join(f"(?P<{kind}>{each})" for kind, each in _PATTERNS.items())).finditer(text):
        kind, (start, end) = str(match.lastgroup), match.span()
        if kind == "path_or_option" and emphasised & {start, end} and match[0].strip("_").isalpha():
            continue
        if kind == "value":
            numeric = bool(_COUNT.fullmatch(match[0][:80]))
            unit, initial = _UNIT.match(text, end) if numeric else None, _INITIAL.match(text, max(start - 1, 0), start)
            span = Span(start - bool(initial), unit.end() if unit else end, Role.VALUE, numeric)
        elif kind == "bracket_tag":
            tags.add(f"[{match['bracket_name']}", bool(match["bracket_closes"]), start, end)
            continue
        elif kind != "tag":
            span = Span(start, end, _ROLES.get(kind, Role.NAME), kind == "digits", kind == "escape")
        elif _BARE_WORDS.fullmatch(match[0]) and match["name"] not in closed:  # As in `a<b and c>d`.
            spans += (span.moved(start + 1) for span in find_placeholders(match[0][1:]))
            continue
        elif match["name"].lower() in _BREAKING_TAGS:
            span = Span(start, end, Role.BREAK)
        else:
            single = match[0].endswith("/>") or has_unnumbered(match[0])  # Only words can be kept in order.
            tags.add("" if single else match["name"].lower(), bool(match["closes"]), start, end)
            continue
        spans.append(_enclosed(text, span))
    return [*spans, *tags.spans(text)]


def find_invented(translation: str, source: str) -> Iterator[tuple[int, int]]:
    """What would act as a placeholder or a tag, unless the model read it, or such a bracket, as prose."""
    for match in _compiled(rf"{_BRACES}|{_PRINTF}|{_TAG}|[{{}}]").finditer(translation):
        ending = match[0].startswith("%") and translation[match.end() : match.end() + 1].isalpha()  # `50 %ige`
        if (match[0] if "%" in match[0] else match[0][0]) not in source and not ending:
            yield match.span()


def is_format_string(text: str) -> bool:
    return "%" in text and _compiled(f"%%|{_PRINTF}").search(text) is not None


def _enclosed(text: str, span: Span) -> Span:
    """With its quotation marks or square brackets, of which models often lose one, and with its indices."""
    if not span.is_word:
        return span
    around = int(text[span.start - 1 : span.start] + text[span.end : span.end + 1] in ("''", '""', "[]"))
    indices = _INDICES.match(text, span.end + around)
    return span._replace(start=span.start - around, end=indices.end() if indices else span.end)


def _pair(opens: Range, closes: Range) -> list[Span]:
    return [Span(*one, Role.MARK, ordered=True, partner=other) for one, other in ((opens, closes), (closes, opens))]


class _Tags:
    """Pairs tags so that the pairs nest."""

    def __init__(self) -> None:
        self._open: list[tuple[str, int, int]] = []
        self._depths: dict[str, list[int]] = {}
        self._single: list[tuple[str, int, int]] = []
        self._paired: list[Span] = []

    def add(self, name: str, closes: bool, start: int, end: int) -> None:
        if name and not closes:
            self._depths.setdefault(name, []).append(len(self._open))
            self._open.append((name, start, end))
        elif self._depths.get(name):
            depth = self._depths[name][-1]
            (_, first, last), *unclosed = closed = self._open[depth:]
            del self._open[depth:]
            for each, _, _ in closed:
                self._depths[each].pop()
            self._single += unclosed
            self._paired += _pair((first, last), (start, end))
        else:
            self._single.append((name, start, end))

    def spans(self, text: str) -> list[Span]:
        """A word in square brackets, such as `[sic]`, is prose."""
        single = [
            Span(start, end, Role.VALUE, ordered=True)
            for name, start, end in self._single + self._open
            if not (name.startswith("[") and text[start + 1 : end - 1].isalpha())
        ]
        return self._paired + single


@functools.cache
def _compiled(pattern: str) -> re.Pattern[str]:
    """On first use, which spares the start of a plain translation."""
    return re.compile(pattern, re.VERBOSE)
