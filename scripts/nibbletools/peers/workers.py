"""Runs peers in other processes, so that their compilers work in parallel and a crash costs only some rows."""

import importlib
import multiprocessing
import os
import signal
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING

from nibbletools.peers.plan import Failure, Outcome, Task, Unsupported, share_out

if TYPE_CHECKING:
    from nibbletools.peers.problems import Case

_prepared: dict[str, "Case | Failure"] = {}  # in a worker, by the task's name


@dataclass(frozen=True)
class Host:
    threads: int
    cache_bytes: int


def run_tasks(tasks: list[Task], host: Host, jobs: int) -> Iterator[tuple[Task, Outcome]]:
    """Up to `jobs` workers prepare at once. Only when all have finished is anything timed, one row at a time."""
    shares = share_out(tasks, jobs)
    context = multiprocessing.get_context("spawn")
    for first in range(0, len(shares), jobs):
        with ExitStack() as stack:
            wave = [
                (stack.enter_context(ProcessPoolExecutor(1, context, _start_worker)), share)
                for share in shares[first : first + jobs]
            ]
            preparations = [worker.submit(_prepare, share, host) for worker, share in wave]
            errors = [preparation.exception() for preparation in preparations]
            for (worker, share), error in zip(wave, errors, strict=True):
                for task in share:
                    yield task, _failure(error) if error else _outcome(worker, task, host)


def _outcome(worker: ProcessPoolExecutor, task: Task, host: Host) -> Outcome:
    try:
        return worker.submit(_measure, task, host).result()
    except BrokenExecutor as error:
        return _failure(error)


def _failure(error: BaseException) -> Failure:
    if isinstance(error, Unsupported):
        return Failure(str(error), unsupported=True)
    if isinstance(error, BrokenExecutor):
        return Failure("the peer's process died")
    return Failure(f"{type(error).__name__}: {' '.join(str(error).split())[:400]}")


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it at once, even inside a compiler
    os.dup2(2, 1)  # what peers print stays out of the table
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages for PyTorch's large CPU tensors, as ours have
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")  # a pool would still be starting during the timing


def _prepare(tasks: list[Task], host: Host) -> None:
    import torch

    from nibbletools.peers.timing import run_once

    torch.set_num_threads(host.threads)
    torch.set_grad_enabled(False)
    for task in tasks:
        module, function = task.peer.builder.split(".")
        try:
            torch.manual_seed(1)
            case = getattr(importlib.import_module(f"nibbletools.peers.{module}"), function)(task.ours)
            run_once(case)
            _prepared[task.name] = case
        except Exception as error:  # whatever a peer raises is that row's failure
            _prepared[task.name] = _failure(error)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
        torch.cuda.empty_cache()


def _measure(task: Task, host: Host) -> Outcome:
    from nibbletools.peers.timing import measure

    case = _prepared.pop(task.name)
    try:
        return case if isinstance(case, Failure) else measure(case, task.ours.device, host.cache_bytes)
    except Exception as error:  # as above
        return _failure(error)
