"""SRT and WebVTT, checked with pysubs2."""

import html
import random
import re
from xml.etree import ElementTree

import pysubs2
import pytest
from scripted import Scripted, noise

import tolka
from tolka.documents import translate_text
from tolka.documents.contract import MAX_DEPTH


def subtitles(cues, format="srt", step=2):
    stamp = ("00:{:02}:{:02}" + (",000" if format == "srt" else ".000")).format
    return "WEBVTT\n\n" * (format == "vtt") + "".join(
        f"{at + 1}\n{stamp(*divmod(at * step, 60))} --> {stamp(*divmod(at * step + 2, 60))}\n{text}\n\n"
        for at, text in enumerate(cues)
    )


def translated(cues, *script, format="srt", **options):
    text = translate_text(Scripted(*script, **options), subtitles(cues, format), format).text
    return re.findall(r"--> .*\n((?s:.*?))\n\n", text)


VTT = """WEBVTT - a title
Kind: captions

STYLE
::cue(b) {{ color: red }}

NOTE a note
on two lines

first
00:01.000 --> 00:02.000 line:0 align:start
<v Ann>{}</v>
<v.loud Bo>{} &amp; <c.red>{}</c> &lt;3

NOTE another

00:02.000 --> 00:03.000

7
01:00:02.000 --> 01:00:04.000
\x20
{} <01:00:03.000><c>{}</c>  """
SRT = """
1
00:00:01,000 --> 00:00:02,000 X1:10 X2:20 Y1:5 Y2:9
{{\\an8}}- <i>{}</i>
- {} & <font color="red">{}</font> <3


2
0:00:02.50 -> 0:00:03.00
1984
3\x20
00:00:09,000 --> 00:00:10,000
[{}]

♪ {} ♪"""


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(("format", "layout"), [("vtt", VTT), ("srt", SRT)])
def test_all_but_prose_stays_as_it_was(format, layout, line_end):
    words, layout = ["Hello.", "Salt", "pepper", "Slow", "song"], "\ufeff" + layout.replace("\n", line_end)
    document = translate_text(Scripted(), layout.format(*words), format)
    assert document == (layout.format(*map(str.upper, words)), [])


@pytest.mark.parametrize(
    ("cues", "script", "expected"),
    [
        (
            ["When the rain\nhad stopped", "we all went out."],
            {"When the rain had stopped we all went out.": "Als es aufklarte, gingen wir alle hinaus."},
            ["Als es aufklarte,", "gingen wir alle hinaus."],
        ),
        (
            ["Yes. I saw Dr.", "Lee there. It was", "late."],
            {"Yes.": "Ja, das stimmt so.", "I saw Dr. Lee there.": "Ich sah Dr. Lee dort.", "It was late.": "Zu spät."},
            ["Ja, das stimmt so. Ich sah Dr.", "Lee dort. Zu", "spät."],
        ),
        (["We could...", "...go home."], {"We could go home.": "Wir gehen heim."}, ["Wir gehen...", "...heim."]),
        (["Thank", "you."], {"Thank you.": "Danke."}, ["Danke.", "Danke."]),
        (["Part one", "Part two"], {"Part one": "Eins", "Part two": "- Zwei"}, ["Eins", "Zwei"]),
        (["- Is it\n- No, it\nis not."], {"Is it": "Ist es", "No, it is not.": "Nein."}, ["- Ist es\n- Nein."]),
        (
            ["<i>It is</i>\n<i>too late.</i>"],
            {"It is too late.": "Es ist zu spät."},
            ["<i>Es ist</i>\n<i>zu spät.</i>"],
        ),
        (
            ["The line is short."],
            {"The line is short.": "Diese Zeile ist in der Übersetzung sehr viel länger geworden."},
            ["Diese Zeile ist in der Übersetzung\nsehr viel länger geworden."],
        ),
        (
            ["When it stopped", "we went out together."],
            {"When it stopped we went out together.": "雨停了以后，我们一起出去散步了。"},
            ["雨停了以后，", "我们一起出去散步了。"],
        ),
        (
            ["It is a long line."],
            {"It is a long line.": "私たちは明日の朝早くコンピューターを修理しに行きます。"},
            ["私たちは明日の朝早く\nコンピューターを修理しに行きます。"],
        ),
        (["我们明天", "一起去\n北京。"], {"我们明天一起去北京。": "We go to Beijing."}, ["We go to", "Beijing."]),
    ],
)
def test_sentences_are_translated_whole_and_shared_out(cues, script, expected):
    assert translated(cues, script, target="ja") == expected


def test_a_tag_follows_its_words_into_another_cue():
    script = {"I have seen the big house today.": "Ich habe heute das Haus gesehen."}
    words = {"I": "Ich", "have": "habe", "seen": "gesehen", "the": "das", "house": "Haus", "today": "heute"}
    cues = translated(["I have <b>seen</b> the", "big <i>house</i> today."], script, words=words)
    assert cues == ["Ich habe heute", "das <i>Haus</i> <b>gesehen</b>."]


def test_a_pause_ends_a_sentence_and_so_does_length():
    translate_text(translator := Scripted(), subtitles(["we wait", "and wait."], step=9), "srt")
    assert translator.seen == ["we wait", "and wait."]
    translate_text(translator := Scripted(), subtitles(["and on"] * 20), "srt")
    assert [text.count("on") for text in translator.seen] == [8, 8, 4]


@pytest.mark.parametrize("format", ["srt", "vtt"])
@pytest.mark.filterwarnings("ignore:Possible missed subtitle start")  # The noise holds times.
def test_no_output_can_become_markup_or_a_cue(format):
    rng = random.Random(1)
    timing = "\n\n9\n00:00:01,000 --> 00:00:02,000\n"
    pieces = [*"<>&{}\n\r -龘é", "<b>", "</i>", "{\\an8}", "-->", "&lt;", timing, "word ", "x"]
    parts = ["one", "two.", "Three", "<i>a <b>b</b></i>", "<u></u>", "\n", "\n- four", "龘。", "...", "[five]", "♪"]
    cues = [f"{' '.join(rng.choices(parts, k=rng.randint(0, 5)))} end".strip() for _ in range(500)]
    cues = [re.sub(r"\s*\n\s*", "\n", cue) for cue in cues]
    source = subtitles(cues, format)
    text = translate_text(Scripted(noise(rng, pieces, 14)), source, format).text
    if format == "srt":  # In WebVTT only an arrow makes a timing, but pysubs2 does not look for it.
        before, after = (pysubs2.SSAFile.from_string(each, format, keep_html_tags=True) for each in (source, text))
        assert [(each.start, each.end) for each in after] == [(each.start, each.end) for each in before]
    blocks = text.strip("\n").split("\n\n")[format == "vtt" :]
    assert [block.split("\n")[:2] for block in blocks] == [
        block.split("\n")[:2] for block in source.strip().split("\n\n")[format == "vtt" :]
    ]
    tags = re.compile(r"</?[a-z][^<>]*>|-->" + r"|\{\\" * (format == "srt")).findall
    assert sorted(tags(text)) == sorted(tags(source))
    for block in blocks:
        payload = block.split("\n", 2)[2]
        assert re.sub(r"</?[ibu]>", "", payload).strip() and all(map(str.strip, payload.split("\n")))
        ElementTree.fromstring(f"<cue>{''.join(tags(payload))}</cue>")


def test_webvtt_shows_what_the_model_wrote():
    (cue,) = translated(["a &lt; b"], {"a < b": "<b> &lt; --> c"}, format="vtt")
    assert html.unescape(cue) == "<b> &lt; --> c" and not {*"<>"} & {*cue}


@pytest.mark.parametrize(
    ("format", "text", "cause"),
    [
        ("srt", "Just words.\n", "not an SRT file"),
        ("vtt", subtitles(["Hello."]), "does not start with WEBVTT"),
        ("srt", subtitles(["A.", "B."]).replace("02,000 -->", "02,000"), "line 6: '00:00:02,000 00"),
        ("vtt", subtitles(["A.", "<b>x" * (MAX_DEPTH + 1)], "vtt"), "line 8: tags are nested"),
    ],
)
def test_refusals_come_before_any_translation(format, text, cause):
    with pytest.raises(tolka.TolkaError, match=cause):
        translate_text(Scripted({}), text, format)


def test_a_time_of_day_before_an_arrow_is_text():
    text = subtitles(["Go on.", "10:30 => room five"])
    assert translate_text(Scripted(), text, "srt").text == text.upper()


def test_words_that_are_shown_again_are_reported():
    text, warnings = translate_text(Scripted({"Thank you.": "Danke."}), subtitles(["Thank", "you."]), "srt")
    assert text == subtitles(["Danke.", "Danke."])
    assert len(warnings) == 1 and warnings[0].startswith("line 7: its sentence has too few words")


def test_warnings_name_the_line():
    text = subtitles(["One.", "Two.\n\nStray text"], "vtt")
    warnings = translate_text(Scripted(warn_of="Two"), text, "vtt").warnings
    assert warnings == ["line 9: doubtful", "line 11: this text is in no cue, so it was left as it is"]


def test_real_samples_keep_their_timings(data):
    for path in sorted(data.glob("formats/webvtt-*")):
        source = path.read_bytes().decode()
        text = translate_text(Scripted(), source, path.suffix[1:]).text
        assert text != source and text.lower() == source.lower(), path.name
