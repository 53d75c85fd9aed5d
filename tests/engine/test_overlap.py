"""Parts of a job that run side by side."""

import threading

import pytest

from batchbrew.engine.budget import Budget
from batchbrew.engine.engine import Engine
from batchbrew.engine.executors.local import ThreadExecutor
from batchbrew.engine.overlap import side_by_side
from batchbrew.engine.store import Store


def engine_of(folder, is_given=False):
    budget = Budget.within(10**9, 2, on_ray=False, is_given=is_given)
    return Engine(ThreadExecutor(2), Store(folder, 10**6, None), budget)


def test_parts_meet_and_keep_their_order(tmp_path):
    engine, meeting = engine_of(tmp_path), threading.Barrier(2, timeout=30)

    def meet(item, store):
        meeting.wait()
        return item

    parts = [lambda n=n: engine.map("Meeting", meet, [n]) for n in range(2)]
    assert side_by_side(engine, parts) == [[0], [1]]
    engine.executor.close()


def test_under_a_memory_limit_parts_take_turns(tmp_path):
    threads = side_by_side(engine_of(tmp_path, is_given=True), [threading.current_thread] * 2)
    assert threads == [threading.current_thread()] * 2


@pytest.mark.parametrize("failure", [ValueError, KeyboardInterrupt])
def test_no_part_outlives_a_failure(failure, tmp_path):
    engine, started, ended = engine_of(tmp_path), threading.Event(), threading.Event()

    def wait(item, store):
        started.set()
        ended.wait(0.05)

    def long_part():
        try:
            engine.map("Waiting", wait, range(10_000))
        finally:
            ended.set()

    def failing_part():
        started.wait(30)
        raise failure("a part failed")

    with pytest.raises(failure, match="a part failed"):
        side_by_side(engine, [failing_part, long_part])
    assert ended.is_set()
    engine.executor.close()
