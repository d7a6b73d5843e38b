"""Which rank of a run this process is, and its share of the machine."""

import os
from dataclasses import dataclass

from tolka.errors import TolkaError
from tolka.hardware import resolve_device, resolve_threads


@dataclass(frozen=True)
class Placement:
    rank: int
    size: int
    local_rank: int
    local_size: int  # Ranks on this machine.
    address: str = "env://"  # Where the ranks meet.
    launcher: int | None = None  # The process without which this one should not go on.
    restartable: bool = False

    def device(self, requested: str) -> str:
        device = resolve_device(requested)
        if device != "cpu" and requested in ("auto", "cuda"):
            return resolve_device(f"cuda:{self.local_rank}")
        if device != "cpu" and self.local_size > 1:
            raise TolkaError(f"ranks cannot share {device}: give --device cuda, and choose with CUDA_VISIBLE_DEVICES")
        return device

    def threads(self, requested: int | None) -> int:
        return max(1, resolve_threads(None) // self.local_size) if requested is None else resolve_threads(requested)


def launched_placement() -> Placement | None:
    """From torchrun's variables, if they are set."""
    variables = os.environ
    if not {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= variables.keys():
        return None
    try:
        return Placement(
            int(variables["RANK"]),
            int(variables["WORLD_SIZE"]),
            int(variables.get("LOCAL_RANK", 0)),
            int(variables.get("LOCAL_WORLD_SIZE", 1)),
            launcher=os.getppid() if "TORCHELASTIC_RUN_ID" in variables else None,
            # Not the count of restarts, which leaves out those for a machine that joins.
            restartable=int(variables.get("TORCHELASTIC_MAX_RESTARTS", 0)) > 0,
        )
    except ValueError as error:
        raise TolkaError(f"torchrun's variables, such as RANK and WORLD_SIZE, must be whole numbers: {error}") from None


class LostRankError(TolkaError):
    """The fault lies with another rank, and a restart may mend it."""
