"""Passes as Spark jobs: `mapInArrow` folds each piece, and rounds of shuffles merge the partials.

Only DataFrame calls are used, so it runs the same through Spark Connect. The driver collects only the result, or a few
small partials.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import cloudpickle
from dask.system import CPU_COUNT

from dnb.dataset.reduction import Engine, FrameScan, Partial, Reduction, Result, Scan
from dnb.engines import tasks
from dnb.engines.audit import audit_result, audited
from dnb.engines.dask.engine import DaskEngine
from dnb.engines.spark import tasks as spark_tasks
from dnb.engines.spark.jobs import mapped, running
from dnb.errors import DnbError
from dnb.progress import Progress, log_progress
from dnb.spark_calls import persisted

_FAN_IN = 8
_COLLECTED_BYTES = 1 << 25  # of all the partials that the driver merges itself
_MOST_SLOTS = 1 << 16


@dataclass(frozen=True)
class SparkEngine(Engine):
    """Runs on a Spark session, which it never stops."""

    session: Any
    progress: Progress = log_progress
    driver_threads = CPU_COUNT

    def reduce(self, scan: Scan | FrameScan, reduction: Reduction[Partial, Result], title: str) -> Result:
        """Fold every piece, and merge the partials in a tree."""
        if not isinstance(scan, FrameScan) and scan.in_memory:
            return DaskEngine(None, self.progress).reduce(scan, reduction, title)
        with running(self.session):
            if isinstance(scan, FrameScan):
                return cast(Result, audit_result(scan, self._over_frame(scan, audited(reduction), title)))
            return cast(Result, self._over_files(scan, reduction, title))

    def _over_frame(self, scan: FrameScan, reduction: Reduction[Any, Any], title: str) -> Any:
        with self.progress(title, scan.rows):
            folded = mapped(scan.frame, partial(spark_tasks.fold_partition, reduction, scan.batches))
            results = _merged(folded, reduction, _partitions(scan.frame))
        # Spark runs no task at all on a frame that has turned out empty, which the audit then reports.
        return results[0] if results else tasks.finish(reduction, reduction.fold([]))

    def _over_files(self, scan: Scan, reduction: Reduction[Any, Any], title: str) -> Any:
        slots = _slots(self.session)
        pieces = scan.split(slots)
        work = [cloudpickle.dumps(task) for task in zip(pieces, tasks.threads_for(pieces, slots), strict=True)]
        with self.progress(title, sum(piece.rows for piece in pieces)):
            numbers = self.session.range(0, len(work), 1, len(work))
            results = _merged(mapped(numbers, partial(spark_tasks.fold_pieces, reduction, work)), reduction, len(work))
        if not results:  # `collect` returns nothing, and raises nothing, if the JVM's heap fills while it hands over.
            raise DnbError("Spark's driver lost the result, most often for lack of memory. Raise spark.driver.memory.")
        return results[0]


def _merged(partials: Any, reduction: Reduction[Any, Any], count: int) -> list[Any]:
    """The result, if Spark gives one. A few small partials are not worth a shuffle and another stage."""
    if count > _FAN_IN:
        return _merged_on_executors(partials, reduction, count)
    with persisted(partials) as is_kept:  # so that partials that prove large need not be folded again
        if is_kept:
            if_small = f"if(size <= {_COLLECTED_BYTES // max(count, 1)}, partial, null) as partial"
            rows = partials.selectExpr("number", if_small).collect()
            if all(row["partial"] is not None for row in rows):
                return [tasks.finish(reduction, *spark_tasks.values(rows))] if rows else []
        return _merged_on_executors(partials, reduction, count)


def _merged_on_executors(partials: Any, reduction: Reduction[Any, Any], count: int) -> list[Any]:
    while count > _FAN_IN:
        count = -(-count // _FAN_IN)
        children = partials.selectExpr(f"number div {_FAN_IN} as parent", "*")
        grouped = children.repartition(count, "parent").sortWithinPartitions("number", "start")
        partials = mapped(grouped, partial(spark_tasks.combine, reduction))
    last = partials.repartition(1).sortWithinPartitions("number", "start")
    return spark_tasks.values(mapped(last, partial(spark_tasks.finish, reduction)).collect())


def _slots(session: Any) -> int:
    try:
        return int(session.sparkContext.defaultParallelism)
    except (AttributeError, NotImplementedError):  # Connect has no context.
        return _partitions(session.range(_MOST_SLOTS))  # Spark cuts a range into a partition for each core.


def _partitions(frame: Any) -> int:
    try:
        return int(frame.rdd.getNumPartitions())
    except (AttributeError, NotImplementedError):  # Connect has no RDDs.
        return int(frame.selectExpr("spark_partition_id() as id").selectExpr("max(id)").first()[0] or 0) + 1
