"""The updates that the analyst goes on with, out of those that it received."""

import dataclasses
import functools
from dataclasses import dataclass

import numpy as np

from deltasfl_core.graphs.gradient import inner_products
from deltasfl_core.protocol.messages import Updates

MAX_GRAPH_UPDATES = 400
"""Past this, the screen does without the graph, which is quadratic, and so does a full blur."""


class _Received:
    """A round's updates, and what is costly to work out from them."""

    def __init__(self, updates: Updates) -> None:
        self.updates = updates
        with np.errstate(over="ignore", invalid="ignore"):
            self.lengths = np.sqrt(np.vecdot(updates.deltas, updates.deltas))

    @functools.cached_property
    def products(self) -> np.ndarray:
        return inner_products(self.updates.deltas)


@dataclass(frozen=True)
class Selection:
    """Some of a round's updates, each times a factor. Choosing and scaling them copies none.

    Attributes:
        rows: Which of the received updates these are.
        factors: What each is multiplied by.
    """

    _received: _Received
    rows: np.ndarray
    factors: np.ndarray

    @classmethod
    def usable(cls, updates: Updates) -> "Selection":
        """All updates but those with NaN or infinity: a single one would spoil the release."""
        received = _Received(updates)
        if not (is_finite := np.isfinite(received.lengths)).all():
            received = _Received(updates.only(is_finite))
        count = len(received.lengths)
        return cls(received, np.arange(count), np.ones(count, np.float32))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def received(self) -> Updates:
        """Every usable update, as it was sent."""
        return self._received.updates

    @property
    def client_ids(self) -> np.ndarray:
        """Who sent each."""
        return self.received.client_ids[self.rows]

    @property
    def num_records(self) -> np.ndarray:
        """How many records stand behind each."""
        return self.received.num_records[self.rows]

    @property
    def lengths(self) -> np.ndarray:
        """Each one's length."""
        return self._received.lengths[self.rows] * self.factors

    @property
    def products(self) -> np.ndarray:
        """The inner product of each with each."""
        chosen = self._received.products[np.ix_(self.rows, self.rows)]
        return chosen * np.outer(self.factors, self.factors)

    def sums(self, weights: np.ndarray) -> np.ndarray:
        """The updates' weighted sum, for each row of `weights`."""
        spread = np.zeros((len(weights), len(self.received.deltas)), np.float32)
        spread[:, self.rows] = weights * self.factors
        return spread @ self.received.deltas

    def only(self, kept: np.ndarray) -> "Selection":
        """Those that a mask or a list of positions picks."""
        return dataclasses.replace(self, rows=self.rows[kept], factors=self.factors[kept])

    def shortened(self, limits: np.ndarray | float) -> "Selection":
        """The same updates, none of them longer than its limit."""
        factors = np.minimum(1, limits / (self.lengths + np.float32(1e-30))).astype(np.float32)
        return dataclasses.replace(self, factors=self.factors * factors)
