"""What is wrong with a run or a model, in words. Each rule is a function that gives its finding, or None."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import median

import msgspec

from tolka.config.model import ModelConfig
from tolka.inspection import remedies
from tolka.inspection.history import Run, Validation
from tolka.inspection.measures import Measures
from tolka.inspection.remedies import Remedy

_HUGE_GRADIENT, _GRADIENT_GROWTH = 30, 20  # The loss is a mean over tokens, so a sound norm is about 1.
_SHARP_START, _SATURATED, _UNIFORM = 0.7, 0.15, 0.98  # Entropies, as shares of the uniform one.
_SOURCE_GAIN = 0.05  # Of loss. A sound model gains ten times that within a few hundred steps.
_UNRELATED_LENGTHS = 0.3  # Translations' lengths correlate at 0.7 or more.
_LEARNED, _BARELY_LEARNED = 0.75, 0.95  # Losses, as shares of the one that token frequencies alone give.
_LONGER_SHARE = 0.05
_FEWEST_TOKENS = 10  # For a verdict on attention.
_NOT_FINITE = "Numbers overflow or turn into NaN"


class Finding(msgspec.Struct, frozen=True):
    name: str
    title: str
    evidence: str
    advice: str
    settings: dict[str, object] = {}  # To train with, as `--set` and `settings=` take them.
    urgent: bool = False  # The run is not worth going on with.

    @property
    def option(self) -> str:
        values = {name: msgspec.json.encode(value).decode().strip('"') for name, value in self.settings.items()}
        return " ".join(f"--set {name}={value}" for name, value in values.items())

    def __str__(self) -> str:
        return f"{self.title}. {self.evidence} {self.advice} {self.option}".strip()


def run_findings(run: Run) -> list[Finding]:
    """A broken run also learns little. That is a finding only where nothing explains it."""
    causes = _causes(run)
    result = _overfitting(run) or (None if causes else _ignored_source(run) or _unsteady(run) or _underfitting(run))
    return [each for each in (*causes, result, _long_dev(run)) if each]


def urgent_findings(run: Run) -> list[Finding]:
    """They need only the run's samples."""
    return [each for each in _causes(run) if each.urgent]


def _causes(run: Run) -> list[Finding]:
    found = [each for rule in (_not_finite, _exploding, _saturating, _unrelated_pairs) if (each := rule(run))]
    if not any(each.urgent for each in found) and (stalled := _stalled(run)):
        found.append(stalled)
    return found


def model_findings(measures: Measures, model: ModelConfig) -> list[Finding]:
    """From one look at a model, whose training may be unknown."""
    if measures.fault:
        evidence = f"On this input, the first output that is not finite is that of {measures.fault}."
        remedy = Remedy("The weights have diverged: take an earlier model, or train again at a lower rate.", {})
        return [_finding("not-finite", _NOT_FINITE, evidence, remedies.for_small_epsilon(model) or remedy)]
    if measures.tokens < _FEWEST_TOKENS:
        return []
    slower = Remedy("Train it again with a longer warm-up and a lower train.learning_rate.", {})
    if evidence := _saturation(measures):
        return [_saturated(evidence, remedies.for_sharp_start(model) or slower)]
    if evidence := _uniformity(measures):
        return [_uniform(evidence, Remedy("It is untrained, or its training collapsed. " + slower.advice, {}))]
    return []


def length_findings(lengths: Sequence[int], usual: int, known: bool) -> list[Finding]:
    """`usual` is the longest source in training if that is `known`, and else where tolka cuts sources."""
    if (longer := sum(length > usual for length in lengths)) <= _LONGER_SHARE * len(lengths):
        return []
    limit = f"the longest source in training had {usual}" if known else f"this model is taken to suit {usual}"
    count = f"{longer:,} of {len(lengths):,} sources are too long, with up to" if len(lengths) > 1 else "The text has"
    return [_too_long(f"{count} {max(lengths):,} tokens, but {limit}.")]


def _finding(name: str, title: str, evidence: str, remedy: Remedy, urgent: bool = False) -> Finding:
    return Finding(name, title, evidence, remedy.advice, dict(remedy.settings), urgent)


def _not_finite(run: Run) -> Finding | None:
    if not (faults := [each for each in run.samples if each.fault]):
        return None
    evidence = f"It first happened after {faults[0].step:,} steps, in {faults[0].fault}."
    if len(faults) > 1:
        evidence += f" It has happened {len(faults):,} times."
    if earlier := [measures for step, measures in run.probes if step <= faults[0].step]:
        largest = max(earlier[-1].activations, key=lambda each: each.peak)
        evidence += f" Before that, the output of {largest.layer} reached {largest.peak:,.0f}." * (largest.peak > 1000)
    persists = any(later.step - first.step <= 1 for first, later in zip(faults, faults[2:], strict=False))
    return _finding("not-finite", _NOT_FINITE, evidence, remedies.for_overflow(run), persists)


def _exploding(run: Run) -> Finding | None:
    """Three samples must agree: clipping absorbs a lone spike. A pre-trained model may start with any norm."""
    samples = [each for each in run.samples if each.gradient_norm]
    norms = [each.gradient_norm or 0 for each in samples]
    first = median(norms[:5] or [0])
    limit = max(_GRADIENT_GROWTH * first, 5)
    limit = limit if run.fine_tuning else min(limit, _HUGE_GRADIENT)
    if (at := next((at for at in range(2, len(norms)) if min(norms[at - 2 : at + 1]) > limit), None)) is None:
        return None
    step, by_layer = samples[at].step, samples[at].gradient_norms or samples[at - 1].gradient_norms
    usual = f"it began at {first:.2g}" if first < limit else "a sound run has about 1"
    evidence = (
        f"Around step {step:,} the gradient's norm was {median(norms[at - 2 : at + 1]):,.0f}, where {usual}. "
        f"It was largest in {max(by_layer, key=by_layer.__getitem__, default='the whole model')}."
    )
    return _finding("exploding-gradients", "The gradients explode", evidence, remedies.for_instability(run), True)


def _saturating(run: Run) -> Finding | None:
    if not (run.start and (probes := run.probes)):
        return None
    model, (first_step, first), (step, last) = run.settings.model, probes[0], probes[-1]
    # Cross-attention has no position terms to sharpen it. Batch norm has no statistics yet.
    untouched = first_step == 0 and not run.fine_tuning and model.norm != "batch"
    if untouched and (entropy := first.mean_entropy("cross")) < _SHARP_START:
        evidence = (
            f"Before any training, cross-attention has only {entropy:.0%} of the entropy of uniform attention, "
            "where a sound start has over 90%. A softmax that sharp passes little gradient."
        )
        smaller = Remedy("Start the weights smaller.", {"model.init_scale": model.init_scale / 2})
        return _saturated(evidence, remedies.for_sharp_start(model) or smaller, urgent=True)
    # Sharp heads are no fault in a model that has solved its task.
    if step and last.loss > run.start.frequency_loss / 2 and (evidence := _saturation(last)):
        evidence += f" That was at step {step:,}; their mean was {first.mean_entropy():.0%} at step {first_step:,}."
        return _saturated(evidence, remedies.for_instability(run), urgent=True)
    return None


def _saturation(measures: Measures) -> str:
    entropies = measures.entropies()
    if (count := sum(each < _SATURATED for each in entropies)) < 2 / 3 * len(entropies):
        return ""
    return f"{count} of {len(entropies)} heads have under {_SATURATED:.0%} of the entropy of uniform attention."


def _saturated(evidence: str, remedy: Remedy, urgent: bool = False) -> Finding:
    return _finding("saturated-attention", "Attention is saturated", evidence, remedy, urgent)


def _uniformity(measures: Measures) -> str:
    if min(measures.entropies("cross"), default=0) <= _UNIFORM:
        return ""
    return f"Every cross-attention head has over {_UNIFORM:.0%} of the entropy of uniform attention."


def _uniform(evidence: str, remedy: Remedy) -> Finding:
    return _finding("uniform-attention", "Attention is uniform", evidence, remedy)


def _indifference(step: int, measures: Measures) -> str:
    """Evidence that the source makes no difference to the model, if it makes none."""
    wrong = measures.loss_with_wrong_sources
    if wrong is None or wrong - measures.loss >= _SOURCE_GAIN * min(1, measures.loss):
        return ""
    return (
        f"At step {step:,} the loss on some dev pairs is {measures.loss:.2f} with their own sources, "
        f"and {wrong:.2f} with other sentences' sources."
    )


def _unrelated_pairs(run: Run) -> Finding | None:
    if not (start := run.start) or start.length_correlation is None or len(probes := run.probes) < 2:
        return None
    evidence = _indifference(*probes[-1])
    if not evidence or start.length_correlation > _UNRELATED_LENGTHS:
        return None
    evidence += (
        f" In the corpus, the lengths of sources and targets have a correlation of {start.length_correlation:.2f}, "
        "where translations have 0.7 or more."
    )
    remedy = Remedy("No setting helps. Check that line N of the target file translates line N of the source file.", {})
    has_tried = probes[-1][1].loss < _BARELY_LEARNED * start.frequency_loss and probes[-1][0] >= 200
    return _finding("unrelated-pairs", "The targets do not match their sources", evidence, remedy, has_tried)


def _stalled(run: Run) -> Finding | None:
    """At the full rate, the loss has settled where a model that ignores all context would have it."""
    rates = ((each.step, each.learning_rate or 0) for each in run.samples)
    warm = next((step for step, rate in rates if rate > 0.9 * run.settings.peak_rate), None)
    if not run.start or warm is None or len(probes := [each for each in run.probes if each[0] > warm]) < 2:
        return None
    (step, last), baseline = probes[-1], run.start.frequency_loss
    since, earlier = next((each for each in reversed(probes) if each[0] <= step - 100), probes[-1])
    settled = since < step and last.loss > max(0.98 * earlier.loss, _BARELY_LEARNED * baseline)
    if not settled or remedies.is_slow(run) or not (indifference := _indifference(step, last)):
        return None
    evidence = (
        f"{indifference} It was {earlier.loss:.2f} at step {since:,}, and knowing how common each token is gives "
        f"{baseline:.2f}. {_uniformity(last)}"
    )
    return _finding("collapse", "Training has collapsed", evidence.strip(), remedies.for_instability(run), True)


def _ignored_source(run: Run) -> Finding | None:
    """A model first learns the target language alone, so this waits until it has."""
    if not (run.start and (probes := run.probes)) or remedies.is_slow(run):
        return None
    step, last = probes[-1]
    ripe = run.finished or step > 1000 + run.settings.train.warmup_steps
    if not ripe or last.loss > _BARELY_LEARNED * run.start.frequency_loss or step < 200:
        return None
    if not (evidence := _indifference(step, last)):
        return None
    remedy = remedies.for_instability(run)
    if uniformity := _uniformity(last):
        return _uniform(f"{uniformity} {evidence}", remedy)
    return _finding("ignored-source", "The model ignores its source", evidence, remedy)


def _scored(run: Run) -> list[Validation]:
    return [each for each in run.validations if each.averaged == 1 and each.loss is not None]


def _overfitting(run: Run) -> Finding | None:
    if len(scored := _scored(run)) < 2 or (last := scored[-1]).epochs < 2:
        return None
    best, halfway = min(scored, key=lambda each: each.dev_cross_entropy), scored[(len(scored) - 1) // 2]
    # The training loss includes dropout and smoothing, so it is ordinarily the higher one.
    loss, dev = last.loss or 0, last.dev_cross_entropy
    risen = _is_worse(last, best) and loss < min(dev, best.loss or 0)
    apart = dev > max(2 * loss, loss + 1, 0.98 * halfway.dev_cross_entropy)
    if not (risen or apart):
        return None
    since = best if risen else halfway
    evidence = (
        f"From step {since.step:,} to {last.step:,}, the training loss went from {since.loss:.2f} to {loss:.2f}, but "
        f"the dev loss from {since.dev_cross_entropy:.2f} to {dev:.2f}. Each pair was seen {last.epochs:.0f} times."
    )
    return _finding("overfitting", "The model over-fits its corpus", evidence, remedies.for_overfitting(run))


def _is_worse(later: Validation, earlier: Validation) -> bool:
    return later.dev_cross_entropy - earlier.dev_cross_entropy > max(0.1, 0.05 * earlier.dev_cross_entropy)


def _unsteady(run: Run) -> Finding | None:
    falls = [
        f"at step {after.step:,}, BLEU went from {before.dev_bleu:.1f} to {after.dev_bleu:.1f} and the dev loss "
        f"from {before.dev_cross_entropy:.2f} to {after.dev_cross_entropy:.2f}"
        for before, after in pairwise(_scored(run))
        if _is_worse(after, before) or before.dev_bleu - after.dev_bleu > max(3, before.dev_bleu / 5)
    ]
    if len(falls) < max(2, len(run.validations) / 10):
        return None
    evidence = f"It fell sharply {len(falls)} times: {'; '.join(falls[:2])}."
    return _finding("unsteady-dev", "The dev score is unsteady", evidence, remedies.for_unsteadiness(run))


def _underfitting(run: Run) -> Finding | None:
    if not (run.finished and run.start and (scored := _scored(run))):
        return None
    baseline, dev, loss = run.start.frequency_loss, min(each.dev_cross_entropy for each in scored), scored[-1].loss or 0
    if min(dev, loss) < _LEARNED * baseline:
        return None
    evidence = (
        f"After {scored[-1].step:,} steps the training loss is {loss:.2f} and the dev loss {dev:.2f}. "
        f"Knowing only how common each token is gives {baseline:.2f}."
    )
    return _finding("underfitting", "The model has learned little", evidence, remedies.for_underfitting(run))


def _long_dev(run: Run) -> Finding | None:
    if not (start := run.start) or start.fine_tuning or start.longer_in_dev <= _LONGER_SHARE:
        return None
    longest = f"the longest in training, which has {start.longest_source} tokens"
    return _too_long(f"{start.longer_in_dev:.0%} of the dev sources are longer than {longest}.")


def _too_long(evidence: str) -> Finding:
    advice = (
        "Past that length a model drops or repeats words. tolka translate cuts long text into pieces, unless it is "
        "given --raw. For a model that reads such input whole, add pairs that long to its corpus."
    )
    return Finding("long-input", "The input is longer than the model was trained on", evidence, advice)
