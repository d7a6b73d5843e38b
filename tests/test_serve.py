"""The server, over HTTP."""

import json
import random
import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import T5_SMALL, assert_refused, texts
from deep_translator import LibreTranslator
from deep_translator.exceptions import AuthorizationException
from libretranslatepy import LibreTranslateAPI
from prometheus_client.parser import text_string_to_metric_families
from servers import PATIENCE, TINY, in_process, in_thread, tiny_model, wait_until

import tolka
from tolka.documents import translate_text
from tolka.serve.models import Models
from tolka.serve.server import _listen
from tolka.serve.settings import KEYS_VARIABLE, Access, read_keys

GERMAN = "Der Zug fährt heute leider erst am späten Nachmittag ab."
SRT = "1\r\n00:00:01,000 --> 00:00:03,000\r\n<i>Nobody came to the party.</i>\r\n"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    back = tiny_model(tmp_path_factory.mktemp("served") / "back", ["deu_Latn"], ["eng_Latn"])
    with in_thread(Models([T5_SMALL, back], threads=1), max_bytes=20_000, max_file_bytes=30_000) as client:
        yield client


@pytest.fixture(scope="module")
def tiny():
    return Models([TINY], threads=2)


@pytest.fixture
def held(monkeypatch):
    """Texts that start with `Wait` are held until the event is set, or until they are cancelled."""
    release, translate = threading.Event(), tolka.Translator.translate

    def translate_later(self, texts, *arguments, cancel=None, **options):
        if texts and texts[0].startswith("Wait"):
            wait_until(lambda: release.is_set() or cancel.is_set())
        return translate(self, texts, *arguments, cancel=cancel, **options)

    monkeypatch.setattr(tolka.Translator, "translate", translate_later)
    yield release
    release.set()


def assert_error(reply, status, cause):
    assert (reply.status_code, list(reply.json())) == (status, ["error"])
    assert cause in reply.json()["error"]


def test_libretranslatepy(server):
    client = LibreTranslateAPI(server.url)
    assert client.translate("Good morning.", "en", "de") == client.translate("Good morning.", "auto", "de")
    assert client.translate("Thank you.", "en", "de") == "Vielen Dank."
    assert client.detect(GERMAN)[0]["language"] == "de"
    assert client.languages() == [
        {"code": "en", "name": "English", "targets": ["de", "fr", "ro"]},
        {"code": "de", "name": "German", "targets": ["en"]},
        {"code": "fr", "name": "French", "targets": []},
        {"code": "ro", "name": "Romanian", "targets": []},
    ]


def test_deep_translator(server):
    client = LibreTranslator("auto", "fr", api_key="ignored", custom_url=server.url)
    assert client.translate_batch(["Good morning.", "Thank you."]) == ["Bonjour.", "Merci."]


@pytest.mark.parametrize("way", ["json", "data", "params", "files", "a file"])
def test_fields_come_in_any_way(server, t5, way):
    q, glossary = "The user pays 5 € & leaves + waves.", {"user": "Anwender"}
    fields = {"q": q, "source": "en", "target": "de", "beam": "2", "glossary": json.dumps(glossary), "api_key": ""}
    if "file" in way:
        fields = {name: (None, value) for name, value in fields.items()}
    if way == "a file":
        way, fields["q"] = "files", ("notes.txt", q.encode("utf-8-sig"))
    (expected,) = texts(t5.translate(q, target="de", beam=2, glossary=glossary))
    assert server.post("translate", **{way: fields}).json() == {"translatedText": expected}
    assert "Anwender" in expected


def test_a_list_gets_lists_and_each_text_its_own_language(server):
    q = ["Open the window.", GERMAN, "", "08:45"]
    reply = server.translate(q, source="auto", alternatives=2, warnings=True).json()
    assert reply["translatedText"][0].startswith("Das Fenster") and reply["translatedText"][1:] == q[1:]
    assert [each["language"] for each in reply["detectedLanguage"]] == ["en", "de", "en", "en"]
    assert 50 < reply["detectedLanguage"][1]["confidence"] <= 100
    assert [len(each) for each in reply["alternatives"]] == [2, 0, 0, 0]
    assert reply["translatedText"][0] not in reply["alternatives"][0]
    assert [bool(each) for each in reply["warnings"]] == [True, False, False, False]


def test_each_pair_goes_to_its_model(server):
    (expected,) = texts(tolka.Translator(TINY, threads=1).translate(GERMAN))
    assert server.translate(GERMAN, source="auto", target="en").json()["translatedText"] == expected


@pytest.mark.parametrize("text", ["Hello", "Taxi!", "No", "Save file"])
def test_a_few_words_are_taken_for_a_language_that_is_served(server, text):
    assert server.translate(text, source="auto").json()["detectedLanguage"]["language"] == "en"


def test_html(server, t5):
    html = '<style>p { color: red }</style><p class="de">Turn <b>the lamp</b> off.<code>x=1</code></p>'
    reply = server.translate(html, source="auto", format="html", alternatives=1).json()
    assert (reply["translatedText"], reply["alternatives"]) == (translate_text(t5, html, "html", "en", "de").text, [])


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"q": None}, "q is missing"),
        ({"target": ""}, "target is missing"),
        ({"q": 5}, "bad field q"),
        ({"q": ["a", None]}, "bad field q"),
        ({"q": ["a"] * 257}, "limit of 256"),
        ({"q": "\ud800"}, "not valid JSON"),
        ({"q": "a\0", "format": "html"}, "NUL"),
        ({"target": "xx"}, "it has en to de, fr, ro; deu_Latn to eng_Latn"),
        ({"source": "xx", "target": "xx"}, "cannot translate"),
        ({"source": "../x"}, "not a language code"),
        ({"q": "Le train part demain matin, et nous serons tous à la gare.", "source": "auto"}, "seems to be in 'fr'"),
        ({"format": "pdf"}, "bad field format"),
        ({"alternatives": 10_000}, "from 0 to 7"),
        ({"alternatives": "many"}, "bad field alternatives"),
        ({"beam": 9}, "from 1 to 8"),
        ({"glossary": {"cart": ""}}, "glossary entry 1"),
        ({"glossary": ["cart"]}, "must be a JSON object"),
    ],
)
def test_bad_fields(server, fields, cause):
    assert_error(server.translate(**fields), 400, cause)


def test_a_glossary_is_never_a_path(server, tmp_path):
    (path := tmp_path / "terms.tsv").write_text("morning\tFrühe\n", "utf-8")
    for glossary in str(path), json.dumps(str(path)):
        assert_error(server.translate(glossary=glossary), 400, "must be a JSON object")


@pytest.mark.parametrize(
    ("kind", "body", "cause"),
    [
        ("application/json", b'{"q": ', "not valid JSON"),
        ("application/json", b"[" * 9000, "not valid JSON"),
        ("application/json", b"[]", "must be a JSON object"),
        ("application/x-www-form-urlencoded", b"q=%FF", "not UTF-8"),
        ("application/x-www-form-urlencoded", b"a=1&" * 99, "more than 64 fields"),
        ("application/x-www-form-urlencoded", b"q=a&q=b&source=en&target=de", "q is repeated"),
        ("multipart/form-data", b"x", "not valid multipart"),
        ("multipart/form-data; boundary=b", b"nonsense", "not valid multipart"),
    ],
    ids=range(8),
)
def test_bad_bodies(server, kind, body, cause):
    assert_error(server.post("translate", data=body, headers={"Content-Type": kind}), 400, cause)


def test_oversized_bodies(server):
    assert_error(server.translate("a" * 3_000_000), 413, "20,000 bytes a request")
    assert_error(server.post("translate", data=iter([b"a" * 9000] * 3)), 413, "20,000 bytes a request")
    for size in 30_001, 90_000:
        assert_error(server.upload("a.txt", b"\n" * size), 413, "30,000 bytes a file")
    assert server.upload("a.txt", b"\n" * 30_000).ok
    assert_error(server.upload("a.txt", "a", glossary=" " * 25_000), 413, "20,000 bytes a request")
    assert_error(server.post("translate_file", data=b"%41" * 9000), 413, "20,000 bytes a request")


def test_unfinished_bodies_share_a_bounded_room(tiny, monkeypatch):
    monkeypatch.setattr("tolka.serve.reading._ARRIVING_BYTES", 150_000)
    monkeypatch.setattr("tolka.serve.reading._BODY_SECONDS", PATIENCE)
    unfinished = b"POST /detect HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99999\r\n\r\n" + b" " * 60_000
    with in_thread(tiny) as server:
        with server.send(unfinished), server.send(unfinished), server.send(unfinished):
            wait_until(lambda: server.translate(padding=" " * 70_000).status_code == 429)
            assert server.translate().ok
        wait_until(lambda: server.translate(padding=" " * 140_000).ok)


def test_a_body_that_stalls_is_given_up(server, monkeypatch):
    monkeypatch.setattr("tolka.serve.reading._BODY_SECONDS", 0.01)
    with server.send(b"POST /detect HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\nq") as connection:
        assert connection.recv(12, socket.MSG_WAITALL) == b"HTTP/1.1 408"


def test_a_file_is_translated_and_downloaded(server, t5):
    urls = [server.upload("C:\\films\\Ünï.SRT", SRT, source="auto").json()["translatedFileUrl"] for _ in range(2)]
    assert urls[0] != urls[1] and urls[0].startswith(server.url)
    reply = server.get(urls[0].removeprefix(server.url))
    assert reply.content.decode() == translate_text(t5, SRT, "srt", target="de").text
    assert reply.headers["Content-Disposition"] == "attachment; filename*=UTF-8''%C3%9Cn%C3%AF.de.SRT"
    assert reply.headers["Content-Type"] == "application/octet-stream"
    assert_error(server.get("download_file/guess"), 404, "no such file")


def test_bad_files(server):
    assert_error(server.upload("a.docx", b"PK"), 400, ".txt, .html")
    assert_error(server.upload("a.txt", "Hi".encode("utf-16")), 400, "a.txt, line 1: not UTF-8")
    assert_error(server.post("translate_file", json={"file": "a.txt", "source": "en", "target": "de"}), 400, "upload")


def test_files_expire_and_their_room_is_bounded(tiny, monkeypatch):
    with in_thread(tiny, file_seconds=1) as server:
        path = server.upload("a.txt", "A dog.").json()["translatedFileUrl"].removeprefix(server.url)
        wait_until(lambda: server.get(path).status_code == 404)
    monkeypatch.setattr("tolka.serve.downloads._MOST_BYTES", 1)
    with in_thread(tiny) as server:
        assert [server.upload("a.txt", "A dog.").status_code for _ in range(2)] == [200, 429]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:5000", "Origin": "http://localhost:5000"}, 200),
        ({"Host": "[::1]:5000"}, 200),
        ({"Host": "Translate.example"}, 200),
        ({"Origin": "https://translate.example", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Origin": "https://friend.example"}, 200),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:5000", "Origin": "http://localhost:8000", "Sec-Fetch-Site": "same-site"}, 403),
        ({"Host": "other.example", "Origin": "http://other.example", "Sec-Fetch-Site": "same-origin"}, 403),
        ({"Host": "127.0.0.1.other.example"}, 403),
    ],
)
def test_other_sites_pages_are_refused(guarded, headers, status):
    reply = guarded.translate(headers=headers, api_key="first")
    assert reply.status_code == status
    assert ("Access-Control-Allow-Origin" in reply.headers) == ("friend" in str(headers))


@pytest.fixture(scope="module")
def guarded(tiny):
    with in_thread(tiny, Access(("first", "zweite-ü"), ("https://friend.example",), ("translate.example",))) as server:
        yield server


def test_keys(guarded):
    for reply in guarded.translate(), guarded.post("detect?q=a"), guarded.upload("a.txt", "a"), guarded.get("metrics"):
        assert_error(reply, 400, "API key")
    for key in "firs", "ü", ["first"]:
        assert_error(guarded.translate(api_key=key), 403, "invalid API key")
    assert guarded.get("metrics", headers={"Authorization": "Bearer first"}).ok
    assert guarded.get("health").json() == {"status": "ok"}
    assert LibreTranslateAPI(guarded.url, "zweite-ü").translate("A dog.", "en", "de")
    with pytest.raises(AuthorizationException):
        LibreTranslator("en", "de", api_key="third", custom_url=guarded.url).translate("A dog.")


def test_keys_come_from_the_environment_and_a_file(tmp_path, monkeypatch):
    monkeypatch.setenv(KEYS_VARIABLE, "a, b")
    (tmp_path / "keys").write_bytes("\ufeff# Team\r\n c \r\n\r\nd".encode())
    assert read_keys(tmp_path / "keys") == ("a", "b", "c", "d")


def test_overload_is_refused_and_long_requests_leave_room_for_short_ones(tiny, held):
    long = "Wait" + " " * 5000
    with in_thread(tiny, max_queue=4) as server, ThreadPoolExecutor(4) as pool:
        waiting = [pool.submit(server.translate, long)]
        wait_until(lambda: server.metric("tolka_queue_length") == 1)
        assert_error(server.translate(long), 429, "busy")
        assert server.translate().ok
        waiting += [pool.submit(server.translate, "Wait") for _ in range(3)]
        wait_until(lambda: server.metric("tolka_queue_length") == 4)
        assert server.translate().headers["Retry-After"] == "1"
        assert server.get("health").ok
        held.set()
        assert all(each.result().ok for each in waiting) and server.translate(long).ok


def test_huge_requests_do_not_hold_up_long_ones(tiny, held):
    with in_thread(tiny) as server, ThreadPoolExecutor(5) as pool:
        waiting = [pool.submit(server.upload, "a.txt", "Wait" + " " * 70_000) for _ in range(5)]
        wait_until(lambda: server.metric("tolka_queue_length") == 5)
        assert server.translate("A dog." + " " * 5000).ok
        held.set()
        assert all(each.result().ok for each in waiting)


def test_the_work_of_a_client_that_leaves_is_dropped(server, held):
    with server.send(b"POST /translate?q=Wait&source=en&target=de HTTP/1.1\r\nHost: localhost\r\n\r\n"):
        wait_until(lambda: server.metric("tolka_queue_length") == 1)
    wait_until(lambda: server.metric('tolka_requests_total{route="/translate",status="499"}') == 1)
    assert server.metric("tolka_queue_length") == 0


def test_a_failure_is_one_500_and_its_log_holds_no_text(server, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setattr(tolka.Translator, "translate", lambda self, texts, *_, **__: {}[texts[0]])
        assert_error(server.translate("Confidential"), 500, "failed")
    assert "KeyError" in caplog.text and "Confidential" not in caplog.text
    assert server.translate().ok


def test_concurrent_requests_get_their_own_answers(tiny):
    chance, translator = random.Random(0), tolka.Translator(TINY, threads=1)
    asked = [(f"The dog sees {{cat{at}}}.", chance.choice([1, 4, 4, 5, 99])) for at in range(120)]
    with in_thread(tiny) as server, ThreadPoolExecutor(24) as pool:
        replies = list(pool.map(lambda each: server.translate(each[0], beam=each[1]).json(), asked))
    expected = [translator.translate(q, beam=beam)[0].text if beam < 99 else None for q, beam in asked]
    assert [reply.get("translatedText") for reply in replies] == expected


def test_metrics_and_openapi(server):
    server.get("no/such/page")
    families = {each.name: each for each in text_string_to_metric_families(server.get("metrics").text)}
    assert {"route": "other", "status": "404"} in [each.labels for each in families["tolka_requests"].samples]
    body = server.get("openapi.json").json()["paths"]["/translate"]["post"]["requestBody"]
    assert body["content"]["application/json"]["schema"]["required"] == ["source", "target", "q"]


def test_languages_can_be_narrowed_or_named(tmp_path):
    many = tiny_model(tmp_path / "many", ["eng_Latn", "fra_Latn"], ["deu_Latn", "zho_Hans", "zho_Hant"])
    assert Models([many], "en", threads=1).targets == {"en": ["de", "zh", "zh-Hant"]}
    unnamed = tiny_model(tmp_path / "unnamed", [], [])
    with in_thread(Models([unnamed], "en", "de", threads=1)) as server:
        assert server.translate().ok and server.translate(format="html").ok
    with pytest.raises(tolka.TolkaError, match="give --from and --to"):
        Models([unnamed])


def test_another_script_of_the_same_language_is_not_returned_as_if_translated(untrained):
    models = Models([untrained(routes=())], source="en", target="zh-Hant")
    assert models.choose("zh-TW", "zh-Hant") is None
    with pytest.raises(tolka.TolkaError, match="cannot translate"):
        models.choose("zh-Hans", "zh-Hant")


def stop_accepting(process, server, number):
    """An idle connection shows when the signal has taken effect. New ones would race with the closing of the port."""
    with server.send(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n") as idle:
        assert idle.recv(1)
        process.send_signal(number)
        while idle.recv(999):
            pass


def test_sigterm_finishes_accepted_work_and_nothing_is_logged():
    body = json.dumps({"q": "Confidential.", "source": "en", "target": "de", "api_key": "secret"}).encode()
    head = f"POST /translate HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length: {len(body)}\r\n\r\n"

    with in_process("-m", TINY, keys="secret") as (process, server):
        assert server.post("translate?q=Confidential&source=en&target=de&api_key=secret").ok
        assert server.post("translate", data="Confidential", headers={"Content-Type": "multipart/x; boundary=b"}).text
        with server.send(head.encode()) as connection, connection.makefile("rb") as reply:
            assert b"100" in reply.readline()
            stop_accepting(process, server, signal.SIGTERM)
            connection.sendall(body)
            assert b"translatedText" in reply.read()
        assert (process.wait(PATIENCE), process.stdout.read()) == (0, "")


def test_a_second_ctrl_c_stops_at_once_and_quietly():
    head = b"POST /detect HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length: 9\r\n\r\n"
    with in_process("-m", TINY) as (process, server), server.send(head) as connection:
        assert connection.recv(1)
        stop_accepting(process, server, signal.SIGINT)
        wait_until(lambda: process.send_signal(signal.SIGINT) or process.poll() is not None)
        assert (process.returncode, process.stdout.read()) == (-signal.SIGINT, "")


@pytest.mark.skipif(sys.platform != "linux", reason="needs TCP_USER_TIMEOUT")
def test_connections_give_up_on_a_client_that_never_reads():
    with _listen(socket.AF_INET, ("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()):
        accepted, _ = listener.accept()
    with accepted:
        assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT) == 60_000


def test_refusals_to_start(cli, tmp_path, monkeypatch):
    monkeypatch.delenv(KEYS_VARIABLE, raising=False)
    (tmp_path / "keys").write_text("\n")
    serve = "serve", "-m", tmp_path / "absent"
    assert_refused(cli(*serve, "--host", "0.0.0.0"), KEYS_VARIABLE, "--no-api-key")
    assert_refused(cli(*serve, "--api-key-file", tmp_path / "keys"), "holds no API key")
    assert_refused(cli(*serve, "--allow-origin", "example.org"), "not an origin")
    assert_refused(cli(*serve, "--max-queue", "0"), "--max-queue")
    assert_refused(cli(*serve, "--port", "0"), "cannot load model")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert_refused(cli(*serve, "--port", taken.getsockname()[1]), "cannot listen on port")
