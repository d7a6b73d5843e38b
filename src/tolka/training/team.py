"""The ranks of a run: how they meet, talk, and notice that one is lost."""

import math
import os
import secrets
import sys
import textwrap
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, cast

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed import PrefixStore, Store  # type: ignore[attr-defined]
from torch.distributed.rendezvous import rendezvous

from tolka.data.pairs import TokenPairs
from tolka.errors import TolkaError
from tolka.training.placement import LostRankError, Placement

_BUCKET_NUMBERS = 2**25
_PATIENCE = timedelta(days=20)  # For the leader's own work. The pulse tells whether it is still there.
_UPDATE_TIMEOUT = timedelta(minutes=30)  # For a rank that lives, but is stuck within an update.
_PULSE_SECONDS = 0.25
_GRACE_SECONDS = 10.0  # For a rank to end by its own error, before its pulse ends it.
_LOST = "another rank has failed or is lost; the same command with --resume goes on from the last checkpoint"


class Team:
    """Every rank calls the same methods in the same order. Rank 0 leads."""

    def __init__(self, placement: Placement, device: str) -> None:
        self.rank, self.size, self._launcher = placement.rank, placement.size, placement.launcher
        self.stop = threading.Event()  # Set on one rank, it is soon set on all.
        self._left, self._failed = threading.Event(), False
        self._messages = _group("gloo", _PATIENCE)
        self._pulses = _group("gloo", _rank_timeout())
        if len(set(self.gather(device == "cpu"))) > 1:
            raise TolkaError("some ranks have a GPU and others have none: give --device cpu or --device cuda")
        self._tensors = _group("gloo" if device == "cpu" else "nccl", _UPDATE_TIMEOUT)
        self._pulse = threading.Thread(target=self._keep_pulse, daemon=True)
        self._pulse.start()

    def tell(self, message: object = None) -> Any:
        """The leader's message."""
        box = [message]
        with _contact():
            dist.broadcast_object_list(box, 0, self._messages)
        return box[0]

    def gather[Value](self, value: Value) -> list[Value]:
        values = [value] * self.size
        with _contact():
            dist.all_gather_object(values, value, self._messages)
        return values

    def share(self, batch: TokenPairs) -> TokenPairs:
        """This rank's pairs, if any. Dealt by length, the shares differ by no more tokens than the longest pair has."""
        order = np.argsort(batch.source.lengths() + batch.target.lengths(), kind="stable")
        return batch.select(np.sort(order[self.rank :: self.size]))

    @torch.no_grad()
    def add_up(self, tensors: Sequence[Tensor]) -> None:
        """Each becomes its sum over the ranks. They are float32 on this rank's device, and a GPU is not waited for."""
        for bucket in _buckets(tensors):
            flat = torch.cat([each.reshape(-1) for each in bucket])
            with _contact():
                dist.all_reduce(flat, group=self._tensors)
            sums = flat.split([each.numel() for each in bucket])
            torch._foreach_copy_(bucket, [total.view_as(each) for total, each in zip(sums, bucket, strict=True)])

    def leave(self, failed: bool) -> None:
        self._failed = failed
        self._left.set()
        self._pulse.join()
        if not failed:  # Otherwise NCCL might wait for work that will never finish.
            for group in (self._tensors, self._pulses, self._messages):
                dist.destroy_process_group(group)

    def _keep_pulse(self) -> None:
        """A machine that vanishes closes no connection, and nothing else can free a thread from a collective."""
        with suppress(RuntimeError):
            while True:
                if self._launcher not in (None, os.getppid()):
                    self.stop.set()
                flags = torch.tensor([not self._left.is_set(), self._failed, self.stop.is_set()], dtype=torch.int32)
                dist.all_reduce(flags, group=self._pulses)
                working, failed, stopping = flags.tolist()
                if stopping:
                    self.stop.set()
                if failed or not working:
                    break
                self._left.wait(_PULSE_SECONDS)
        if not self._left.wait(_GRACE_SECONDS):
            print(f"tolka: error: {_LOST}", file=sys.stderr, flush=True)
            os._exit(1)


@contextmanager
def join(placement: Placement, device: str) -> Iterator[Team]:
    """A process group that the caller has already begun is left as it is."""
    if device != "cpu":
        torch.cuda.set_device(device)
    with _contact():
        if own := not dist.is_initialized():
            dist.init_process_group(
                "gloo", store=_fresh_store(placement), rank=placement.rank, world_size=placement.size
            )
        team = Team(placement, device)
    try:
        team.add_up([torch.zeros(1, device=device)])  # NCCL takes its memory now, before a pass can fill the GPU.
        yield team
    except BaseException:
        team.leave(failed=True)
        raise
    team.leave(failed=False)
    if own:
        dist.destroy_process_group()


def _group(backend: str, timeout: timedelta) -> dist.ProcessGroup:
    return cast(dist.ProcessGroup, dist.new_group(backend=backend, timeout=timeout))


def _fresh_store(placement: Placement) -> Store:
    """torchrun's store outlives a restart, with the addresses of dead ranks. So the leader hands out a new prefix."""
    timeout, name = _rank_timeout(), secrets.token_hex(8)
    store, _, _ = next(rendezvous(placement.address, placement.rank, placement.size, timeout=timeout))
    store.set_timeout(timeout)
    store = PrefixStore("tolka", store)
    if placement.rank:
        store.set(f"asking/{placement.rank}", name)
        name = store.get(f"answer/{name}").decode()
        store.set(f"{name}/{placement.rank}", "joined")
        return PrefixStore(name, store)
    waiting, deadline = list(range(1, placement.size)), time.monotonic() + timeout.total_seconds()
    while waiting := [rank for rank in waiting if not store.check([f"{name}/{rank}"])]:
        if time.monotonic() > deadline:
            raise LostRankError(f"rank {waiting[0]} has not joined within {timeout.total_seconds():g} seconds")
        for rank in waiting:
            if store.check([f"asking/{rank}"]):
                store.set(f"answer/{store.get(f'asking/{rank}').decode()}", name)
        time.sleep(0.05)
    return PrefixStore(name, store)


def _rank_timeout() -> timedelta:
    text = os.environ.get("TOLKA_RANK_TIMEOUT", "300")
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return timedelta(seconds=min(float(text), _PATIENCE.total_seconds()))
    raise TolkaError(f"TOLKA_RANK_TIMEOUT must be a number of seconds above 0, not {text!r}")


@contextmanager
def _contact() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # Gloo has no error type of its own.
        raise LostRankError(f"{_LOST} ({textwrap.shorten(str(error), 200)})") from error


def _buckets(tensors: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    bucket, numbers = list[Tensor](), 0
    for tensor in tensors:
        if bucket and numbers + tensor.numel() > _BUCKET_NUMBERS:
            yield bucket
            bucket, numbers = [], 0
        bucket.append(tensor)
        numbers += tensor.numel()
    if bucket:
        yield bucket
