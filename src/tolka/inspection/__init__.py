"""Looking inside a model and its training run."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tolka.errors import TolkaError, require_torch
from tolka.files import PathLike
from tolka.hardware import limit_spinning

if TYPE_CHECKING:
    from tolka.inspection.report import Report


def inspect(
    model: PathLike,
    texts: str | Iterable[str] = (),
    source: str | None = None,
    target: str | None = None,
    *,
    translations: str | Iterable[str] | None = None,
    test: PathLike | Sequence[PathLike] | None = None,
    beam: int | None = None,
    threads: int | None = None,
) -> "Report":
    """Report on a model, and on the run that trained it if its folder tells of one.

    Args:
        model: a tolka folder, a Hugging Face folder or a hub name. Its run may be going on, with no model saved yet.
        texts: sentences to translate and watch. Each is one segment.
        source, target: language codes. Each may be left out when the model leaves no doubt.
        translations: one for each text, to watch in place of the model's own.
        test: a corpus, for quality against length.
    """
    # The trainer imports this package too, and needs none of these.
    from tolka.inspection.architecture import describe, position_patterns
    from tolka.inspection.findings import length_findings, model_findings, run_findings
    from tolka.inspection.history import read_run
    from tolka.inspection.report import Report
    from tolka.model.assembly import assemble
    from tolka.store.folder import CONFIG
    from tolka.store.load import load_model

    name, folder = os.fspath(model), Path(model).expanduser()
    texts = [texts] if isinstance(texts, str) else list(texts)
    run = read_run(folder)
    stored = None if run and not (folder / CONFIG).exists() else load_model(model)
    transformer = stored.transformer if stored else assemble(run.settings.model)  # type: ignore[union-attr]
    patterns = position_patterns(transformer.config, stored.weights if stored else {})
    report = Report(name, describe(transformer), patterns, run)
    found = run_findings(run) if run else []
    if texts or translations or test:
        if stored is None:
            raise TolkaError(f"the run in {name} has saved no model yet; until it has, leave out texts and --test")
        require_torch("inspecting sentences")
        limit_spinning()
        from tolka.inspection.examination import Examination

        # What a model saw before its fine-tuning is not known.
        trained = run.start.longest_source if run and run.start and not run.fine_tuning else None
        usual = trained or stored.manifest.segment_length
        measures = Examination(stored, source, target, beam, threads, usual).fill(report, texts, translations, test)
        if measures.fault or not (run and run.probes):  # A run's own record tells more.
            found += model_findings(measures, transformer.config)
        found += length_findings(report.input_lengths, usual, known=bool(trained))
    elif run and run.probes:
        report.measures = run.probes[-1][1]
    report.findings = list({each.name: each for each in found}.values())
    return report
