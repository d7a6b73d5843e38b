"""One rank runs the loop, just as it would alone. The others repeat what it asks of its learner."""

import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from tolka.data.pairs import TokenPairs
from tolka.errors import TolkaError
from tolka.training.learner import Learner, Update
from tolka.training.prepared import Prepared, load_prepared
from tolka.training.process import stop_requests, torch_setup
from tolka.training.record import DATA, RESUME, TrainingResult
from tolka.training.team import Team
from tolka.training.warm_up import load_kernels


class LeadingLearner(Learner):
    def __init__(self, prepared: Prepared, device: str, team: Team) -> None:
        team.tell(("begin",))
        super().__init__(prepared.model, prepared.settings, prepared.first_new_rows, device, team)
        self._followers = team
        self.restore(self.state())  # A seed need not give the same weights on another kind of processor.

    def update(
        self, batch: TokenPairs, rate: float, dropout: float, hurry: Callable[[], bool], consistency: float = 0.0
    ) -> Update:
        """It never ends early: the others would be waited for all the same."""
        self._followers.tell(("update", batch, rate, dropout, consistency))
        return super().update(batch, rate, dropout, _never, consistency)

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._followers.tell(("restore", len(state)))
        for item in state.items():  # One message would hold several more copies of it all.
            self._followers.tell(item)
        super().restore(state)


def require_shared(team: Team, folder: Path) -> None:
    """After a restart any machine may lead, and one that saw no checkpoint would silently start again."""
    with tempfile.NamedTemporaryFile(dir=folder / RESUME, prefix=".") as mark:
        team.tell(("look", Path(mark.name).name))
        _require_seen(team, folder, True)


def dismiss(team: Team, result: TrainingResult) -> TrainingResult:
    team.tell(("end", result))
    return result


def follow(team: Team, folder: Path, threads: int, device: str) -> TrainingResult:
    order, *details = team.tell()
    if order == "look":
        _require_seen(team, folder, (folder / RESUME / details[0]).exists())
        order, *details = team.tell()
    if order == "begin":
        prepared = load_prepared(folder / DATA)
        if device == "cpu":
            load_kernels(prepared, threads=1)  # With no second process: it never validates.
        with torch_setup(0, threads, prepared.settings.frugal), stop_requests(team.stop):
            learner = Learner(prepared.model, prepared.settings, prepared.first_new_rows, device, team)
            while order != "end":
                order, *details = team.tell()
                if order == "update":
                    batch, rate, dropout, consistency = details
                    learner.update(batch, rate, dropout, _never, consistency)
                elif order == "restore":
                    learner.restore(dict(team.tell() for _ in range(details[0])))
    result: TrainingResult = details[0]
    return result


def _require_seen(team: Team, folder: Path, seen: bool) -> None:
    if not all(answers := team.gather(seen)):
        raise TolkaError(
            f"rank {answers.index(False)} does not see rank 0's output folder: "
            f"{folder} must be on a file system that all machines share"
        )


def _never() -> bool:
    return False
