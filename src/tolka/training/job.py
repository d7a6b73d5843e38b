"""One process's part in a run, alone or as a rank."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from tolka.hardware import resolve_device, resolve_threads
from tolka.training.placement import Placement
from tolka.training.preparation import prepare
from tolka.training.record import DATA, TrainingResult, claim_folder, finished_result
from tolka.training.request import Request
from tolka.training.schedule import Budget

if TYPE_CHECKING:
    from tolka.training.team import Team


@dataclass(frozen=True)
class Job:
    request: Request
    folder: Path
    resume: bool
    threads: int | None
    device: str
    started: float

    def run_alone(self) -> TrainingResult:
        threads = resolve_threads(self.threads)
        return self._lead(resolve_device(self.device), threads, threads, None)

    def run_as(self, placement: Placement) -> TrainingResult:
        device, threads = placement.device(self.device), placement.threads(self.threads)
        from tolka.training.ranks import dismiss, follow
        from tolka.training.team import join

        with join(placement, device) as team:
            if team.rank:
                return follow(team, self.folder, threads, device)
            preparing = min(threads * placement.local_size, max(threads, resolve_threads(None)))  # The others are idle.
            return dismiss(team, self._lead(device, threads, preparing, team))

    def _lead(self, device: str, threads: int, preparing_threads: int, team: "Team | None") -> TrainingResult:
        request, folder = self.request, self.folder
        with claim_folder(folder, request.describe(), self.resume):
            if result := finished_result(folder):
                return result
            if team:
                from tolka.training.ranks import require_shared

                require_shared(team, folder)
            with ThreadPoolExecutor(1) as background:  # SentencePiece works without the GIL, so the two overlap.
                loading = background.submit(import_module, "torch")
                prepared = prepare(request, folder / DATA, preparing_threads, device != "cpu")
                loading.result()
            from tolka.training.loop import run

            deadline = None if request.minutes is None else self.started + 60 * request.minutes
            budget = Budget(self.started, deadline, prepared.settings.train.steps)
            return run(prepared, budget, folder, request.seed, threads, self.resume, device, team)
