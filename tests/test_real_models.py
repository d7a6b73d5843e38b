"""Published weights against transformers.

TOLKA_TEST_MODELS names other models than t5-small, separated by spaces, each as `MODEL` or `MODEL:FROM:TO`.
"""

import os

import pytest
from conftest import T5_SMALL
from oracles import BACK_ENDS, SENTENCES, Transformers, assert_same_beam_output, assert_same_logits, assert_same_tokens

import tolka


@pytest.fixture(scope="module", params=os.environ.get("TOLKA_TEST_MODELS", f"{T5_SMALL}:en:de").split())
def subject(request):
    name, *asked = request.param.split(":")
    facts = tolka.info(name)
    if asked:
        languages = tolka.Translator(name, threads=1).languages(*asked)
    else:
        languages = (facts.sources[0], facts.targets[-1]) if facts.sources else (None, None)
    return name, Transformers(name, *languages), languages


def test_token_ids(subject):
    name, theirs, _ = subject
    assert_same_tokens(name, theirs)


@pytest.mark.parametrize("backend", BACK_ENDS)
def test_logits(subject, backend):
    name, theirs, _ = subject
    print(f"{name} on {backend}: logits differ by at most {assert_same_logits(name, theirs, backend):.1e}")


@pytest.mark.parametrize("backend", BACK_ENDS)
def test_beam_output(subject, backend):
    name, theirs, languages = subject
    assert_same_beam_output(name, theirs, backend, *languages, SENTENCES[:3])
