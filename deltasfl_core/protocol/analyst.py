"""The analyst: steps 4 to 8."""

from typing import Any

import numpy as np

from deltasfl_core.engine.models import random_weights
from deltasfl_core.protocol.context import Context, Notes, Setup
from deltasfl_core.protocol.messages import Pools, Release, Updates
from deltasfl_core.protocol.method import Method
from deltasfl_core.protocol.pooling import merge_small_pools
from deltasfl_core.protocol.selection import Selection
from deltasfl_core.protocol.server import Learner


class Analyst(Learner):
    """Turns updates into a release. It is never sent the server's weights.

    Its own model, the replica, starts from the checkpoint and learns from each release just as the
    server does.
    """

    def __init__(self, setup: Setup, method: Method, key: int) -> None:
        super().__init__(setup, method, key)
        if setup.settings.dummy_model == "unrelated":
            rng = self._context(0).generator("dummy model")
            self._state["weights"] = random_weights(setup.network, rng)

    def group(self, received: Updates, projections: Any, t: int) -> Pools:
        """Steps 4 to 6. There is no pool if too few records stand behind the updates."""
        context, none = self._context(t), np.zeros(0, int)
        kept, pools = self._filter(received, projections, context), Pools(none, none)
        if kept.num_records.sum() >= self._method.min_records:
            pools = Pools(kept.client_ids, self._group(kept, context))
        self._round = received, kept, pools, context
        return pools

    def release(self, masks: np.ndarray | None) -> tuple[Release | None, Notes]:
        """Steps 7 and 8. The release is `None` if the server did not answer."""
        (received, kept, pools, context), method = self._round, self._method
        del self._round
        if masks is None:
            return None, context.notes
        context.notes.metrics["pools"] = int(pools.numbers.max()) + 1
        updates, numbers = method.upload.open(received, kept, pools, masks, context)
        pooled = method.aggregate(updates, numbers, context)
        release = method.release(pooled, context)  # steps 7 and 8
        if not isinstance(release, Updates):  # FedAvg has no use for a replica.
            self._learn(release, context)
        for work in context.pending:
            work.result()
        if blur := context.notes.blur:
            context.notes.metrics |= {
                "communities": blur.trace[0].num_communities,
                "modularity": blur.trace[0].modularity,
                "edges_added": len(blur.added),
            }
        return release, context.notes

    def _filter(self, received: Updates, projections: Any, context: Context) -> Selection:
        updates = self._method.upload.inspect(received, projections, context)
        usable, metrics = len(updates), context.notes.metrics
        metrics |= {"dropped": len(received.deltas) - usable, "pools": 0}
        for stage in self._method.filters:
            updates = stage(updates, context)
            metrics["excluded"] = usable - len(updates)
        context.notes.used = updates.client_ids
        return updates

    def _group(self, updates: Selection, context: Context) -> np.ndarray:
        pools = np.asarray(self._method.group(updates, context))
        if pools.shape != (len(updates),):
            raise ValueError(
                f"group must return a pool for each of the {len(updates):,} updates, but returned "
                f"the shape {pools.shape}."
            )
        context.notes.pools = merge_small_pools(pools, updates.num_records, context.min_records)
        return context.notes.pools
