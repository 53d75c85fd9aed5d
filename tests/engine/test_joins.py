"""A join to a table that is too large to send to every partition."""

import polars as pl

from batchbrew.engine.budget import Budget
from batchbrew.engine.dataset import Dataset
from batchbrew.engine.engine import Engine
from batchbrew.engine.executors.local import ThreadExecutor
from batchbrew.engine.store import Store, frame_bytes


def test_keys_that_every_partition_asks_for_do_not_swell_a_task(tmp_path, monkeypatch):
    budget, store, sizes = Budget(50_000, 0), Store(tmp_path, 10**9, None), []
    engine, scatter = Engine(ThreadExecutor(1), store, budget), store.scatter

    def measured(frame, *arguments):
        sizes.append(frame_bytes(frame))
        return scatter(frame, *arguments)

    monkeypatch.setattr(store, "scatter", measured)
    table = pl.select(key=pl.int_range(5000)).with_columns(value=-pl.col("key"))
    other = Dataset.of(engine, [store.put(part) for part in table.iter_slices(1000)])
    rows = Dataset.of(engine, [store.put(table[["key"]]) for _ in range(20)])
    joined = rows.join("Joining", other, ["key"]).collect("Joining")
    engine.executor.close()
    assert joined.equals(pl.concat([table] * 20))
    assert max(sizes) < 2 * budget.partition_bytes
