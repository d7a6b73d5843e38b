"""Calls from many threads in shared batches. Engines that pause at a gate fix the order of events."""

import gc
import multiprocessing
import os
import random
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from checkpoints import FORMAT_1
from random_models import random_model
from servers import PATIENCE, wait_until

import tolka
from tolka.backends.cpu import engine as engine_module
from tolka.backends.cpu.decoder import CpuDecoder
from tolka.backends.cpu.engine import CpuEngine
from tolka.config.decoding import DecodingConfig
from tolka.search.beam import BeamSearch, Phrase, SearchRules, Task
from tolka.translation.scheduler import Scheduler

END, POISON, LONGEST = 2, 90, 40


def rules(**decoding):
    return SearchRules(DecodingConfig(**decoding), END, np.zeros(91, np.int64))


def tasks(count, seed=0, length=12):
    chance = random.Random(seed)
    return [Task(tuple(chance.choices(range(3, POISON), k=chance.randint(2, 20))), 1, length) for _ in range(count)]


class WatchedDecoder(CpuDecoder):
    def start(self, slots, sources):
        if any(POISON in source for source in sources):
            raise ValueError("poisoned")
        self.engine.started += sources
        super().start(slots, sources)

    def step(self, rows, parents, request):
        self.engine.sentences.append(len(rows.slots))
        self.engine.on_step()
        return super().step(rows, parents, request)


class WatchedEngine(CpuEngine):
    def __init__(self, threads=1):
        super().__init__(*random_model(), "int8", threads)
        self.started, self.sentences, self.on_step = [], [], lambda: None

    def decoder(self):
        decoder = WatchedDecoder(self._program)
        decoder.engine = self
        return decoder


@pytest.fixture(scope="module")
def alone():
    """Each task in a search of its own, without the scheduler."""
    decoder = WatchedEngine().decoder()

    def search(rules, tasks):
        results = []
        for task in tasks:
            search = BeamSearch(decoder, rules, 1, task.max_length)
            search.add([0], [task])
            while not (finished := search.step()):
                pass
            results.append(finished[0][1])
        return results

    return search


@pytest.fixture
def pool():
    with ThreadPoolExecutor(12) as pool:
        yield pool


def overlap(pool, engine, first, *later):
    """Futures for these searches. The later ones arrive during the first one's first step."""
    scheduler, stepping, arrived = Scheduler([engine], LONGEST), threading.Event(), threading.Semaphore(0)
    arrange = scheduler._arrange

    def wait_for_the_others():
        engine.on_step, scheduler._arrange = lambda: None, lambda *each: (arrange(*each), arrived.release())[0]
        stepping.set()
        assert all(arrived.acquire(timeout=PATIENCE) for _ in later)

    engine.on_step = wait_for_the_others
    futures = [pool.submit(scheduler.search, *first)]
    assert stepping.wait(PATIENCE)
    return futures + [pool.submit(scheduler.search, *each) for each in later]


def test_a_call_joins_the_running_batch_even_for_more_alternatives(pool, alone):
    engine, searches = WatchedEngine(), [(rules(), tasks(1)), (rules(), tasks(2, 1)), (rules(n_best=3), tasks(1, 2))]
    results = [future.result(PATIENCE) for future in overlap(pool, engine, *searches)]
    assert engine.sentences[:2] == [1, 4]
    assert results == [alone(*each) for each in searches]


def test_a_short_call_starts_at_once_beside_a_full_batch(pool):
    engine, (short,) = WatchedEngine(), tasks(1, 1)
    for future in overlap(pool, engine, (rules(), tasks(200)), (rules(), [short])):
        future.result(PATIENCE)
    assert engine.started.index(short.source) == engine.sentences[0] == 32


def test_alternatives_beside_a_long_call_are_not_cut_short(pool, alone):
    search = rules(n_best=3), tasks(1, 1)
    assert overlap(pool, WatchedEngine(), (rules(), tasks(200)), search)[1].result(PATIENCE) == alone(*search)


def test_two_long_calls_advance_together(pool):
    engine, one, other = WatchedEngine(), tasks(200), tasks(200, 1)
    for future in overlap(pool, engine, (rules(), one), (rules(), other)):
        future.result(PATIENCE)
    assert 70 < len({task.source for task in other} & set(engine.started[:200])) < 100


def test_a_search_with_other_rules_gets_its_turn(pool, monkeypatch):
    monkeypatch.setattr("tolka.translation.scheduler._TURN_SECONDS", 0)
    engine, (short,) = WatchedEngine(), tasks(1, 1)
    for future in overlap(pool, engine, (rules(), tasks(200)), (rules(beam=2), [short])):
        future.result(PATIENCE)
    assert engine.started.index(short.source) == 32


def test_a_cancelled_call_is_dropped_and_its_neighbour_goes_on(pool, alone):
    engine, cancel, kept = WatchedEngine(), threading.Event(), (rules(min_length=8), tasks(1, 1))
    scheduler, joined = Scheduler([engine], LONGEST), []

    def cancel_once_joined():
        if not joined:
            joined.append(pool.submit(scheduler.search, *kept))
            wait_until(lambda: len(scheduler._lanes[0].jobs) == 2)
        elif kept[1][0].source in engine.started:
            cancel.set()

    engine.on_step = cancel_once_joined
    with pytest.raises(tolka.TolkaError, match="cancelled"):
        scheduler.search(kept[0], tasks(500), cancel)
    assert joined[0].result(PATIENCE) == alone(*kept)
    assert len(engine.started) == 33 and engine.sentences[:3] == [32, 33, 1]


def test_a_call_that_breaks_its_batch_fails_alone(pool, alone):
    good = [(rules(), tasks(5, seed)) for seed in range(3)]
    *sound, broken = overlap(pool, WatchedEngine(), *good, (rules(), [*tasks(2, 9), Task((5, POISON), 1, 9)]))
    assert [future.result(PATIENCE) for future in sound] == [alone(*each) for each in good]
    with pytest.raises(ValueError, match="poisoned"):
        broken.result(PATIENCE)


def test_ctrl_c_ends_only_the_interrupted_call(pool, alone):
    engine, kept, joined = WatchedEngine(), (rules(), tasks(3, 1)), []
    scheduler = Scheduler([engine], LONGEST)

    def interrupt_once_joined():
        if not joined:
            joined.append(pool.submit(scheduler.search, *kept))
            wait_until(lambda: len(scheduler._lanes[0].jobs) == 2)
        elif threading.current_thread() is threading.main_thread():
            raise KeyboardInterrupt

    engine.on_step = interrupt_once_joined
    with pytest.raises(KeyboardInterrupt):
        scheduler.search(rules(), tasks(4))
    engine.on_step = lambda: None
    assert joined[0].result(PATIENCE) == alone(*kept) == scheduler.search(*kept)


def test_a_call_outlasts_any_number_of_interruptions_in_others(alone, monkeypatch):
    scheduler, search, interruptions = Scheduler([WatchedEngine()], LONGEST), (rules(), tasks(2)), [1, 2]
    take_turn = scheduler._take_turn

    def interrupted(batch, own):
        if not interruptions:
            return take_turn(batch, own)
        interruptions.pop()
        scheduler._fail(batch, KeyboardInterrupt())  # As the thread that was running this batch would.
        raise ValueError

    monkeypatch.setattr(scheduler, "_take_turn", interrupted)
    assert scheduler.search(*search) == alone(*search)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_process_forked_during_a_call_can_search(pool, alone):
    engine, search, stepping, forked = WatchedEngine(), (rules(), tasks(2)), threading.Event(), threading.Event()
    scheduler, expected = Scheduler([engine], LONGEST), alone(*search)

    def hold():
        engine.on_step = lambda: None
        stepping.set()
        assert forked.wait(PATIENCE)

    engine.on_step = hold
    running = pool.submit(scheduler.search, *search)
    assert stepping.wait(PATIENCE)
    fork = multiprocessing.get_context("fork")
    child = fork.Process(target=lambda: os._exit(scheduler.search(*search) != expected), daemon=True)
    child.start()
    forked.set()
    child.join(PATIENCE)
    assert (child.exitcode, running.result(PATIENCE)) == (0, expected)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_frees_no_decoder_of_its_parent():
    scheduler = Scheduler([WatchedEngine()], LONGEST)
    scheduler.search(rules(), tasks(2))
    decoder = weakref.ref(scheduler._idle[0].decoders[0])
    child = multiprocessing.get_context("fork").Process(target=lambda: (gc.collect(), os._exit(decoder() is None)))
    child.start()
    child.join(PATIENCE)
    assert child.exitcode == 0


@pytest.mark.parametrize("threads", [1, 3])
def test_no_result_depends_on_other_calls(pool, alone, monkeypatch, threads):
    monkeypatch.setattr(engine_module, "_WORTH_A_TEAM", 0)
    chance, scheduler = random.Random(threads), Scheduler([WatchedEngine(threads)], LONGEST)
    settings = [{}, {}, {"n_best": 2}, {"beam": 1}, {"beam": 7}, {"no_repeat_ngram": 2}]
    searches = []
    for seed in range(60):
        phrases = (Phrase(((7, 8),)),) * (seed % 4 == 0)
        some = tasks(chance.choice([1, 1, 2, 5, 40]), seed, chance.randint(5, 16))
        searches.append((rules(**chance.choice(settings)), [task._replace(phrases=phrases) for task in some]))
    assert list(pool.map(lambda each: scheduler.search(*each), searches)) == [alone(*each) for each in searches]
    for worker in list(scheduler._workers):
        worker.join(PATIENCE)
    assert not (scheduler._workers or scheduler._lanes or scheduler._paused)


def test_translate_takes_a_cancellation():
    translator, cancel = tolka.Translator(FORMAT_1, threads=1), threading.Event()
    assert translator.translate("A dog.", cancel=cancel) == translator.translate("A dog.")
    cancel.set()
    with pytest.raises(tolka.TolkaError, match="cancelled"):
        translator.translate("A dog.", cancel=cancel)


def test_an_idle_translator_is_collected():
    translator = tolka.Translator(FORMAT_1, threads=2)
    translator.translate([f"A dog sees {count} cats." for count in range(100)])
    engine = weakref.ref(translator._engines[0])
    del translator
    wait_until(lambda: (gc.collect(), engine())[1] is None)  # A worker may still be ending.


def test_a_translator_does_not_keep_the_process_alive():
    script = (
        f"import tolka; kept = tolka.Translator({str(FORMAT_1)!r}, threads=2); kept.translate(map(chr, range(65, 91)))"
    )
    subprocess.run([sys.executable, "-c", script], check=True, timeout=PATIENCE)


def test_a_thread_can_translate_after_the_main_thread_has_ended():
    program = f"""
import threading, tolka, tolka.backends.cpu.engine as engine
engine._WORTH_A_TEAM = 0
translator = tolka.Translator({str(FORMAT_1)!r}, threads=2)
print(translator.translate("A cat.")[0].text)
threading.Thread(target=lambda: (threading.main_thread().join(), print(translator.translate("A cat.")[0].text))).start()
"""
    first, second = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout.splitlines()
    assert first == second
