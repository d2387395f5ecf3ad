"""Compiles and packs side by side.

concurrent.futures refuses work once the main thread has returned, and cannot stop a job that has begun.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from time import sleep

_failures: ContextVar[list[BaseException]] = ContextVar("failures")  # of the jobs beside this thread's


def pause() -> None:
    """Waits a moment. It ends a job whose result nobody wants any more."""
    if _failures.get(None):
        raise KeyboardInterrupt
    sleep(0.002)


def side_by_side[T](job: Callable[[T], object], items: Iterable[T], threads: int) -> None:
    """Calls `job` on each item. The first error, or Ctrl-C, stops the other jobs and is raised."""
    waiting = deque(items)
    failures: list[BaseException] = []

    def work() -> None:
        token = _failures.set(failures)
        try:
            while not failures:
                try:
                    item = waiting.popleft()
                except IndexError:
                    return
                job(item)
        except BaseException as error:
            failures.append(error)
        finally:
            _failures.reset(token)

    helpers = []
    try:
        with suppress(RuntimeError):  # Python may refuse new threads, and then this one does all
            for _ in range(min(threads, len(waiting)) - 1):
                (helper := threading.Thread(target=work)).start()
                helpers.append(helper)
        work()
        for helper in helpers:
            helper.join()
    except BaseException as error:
        failures.append(error)
    if failures:
        raise failures[0]
