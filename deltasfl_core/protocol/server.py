"""The server: steps 1, 9 and 11, and its part in the upload."""

import copy
import hashlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from deltasfl_core.checks import check_number
from deltasfl_core.protocol.context import Context, Setup, State
from deltasfl_core.protocol.messages import (
    Broadcast,
    InferredData,
    Pools,
    Release,
    Seeds,
    SummedUpdate,
    Updates,
)

if TYPE_CHECKING:
    from deltasfl_core.protocol.method import Method


def update_from(release: Release, context: Context) -> np.ndarray:
    """The change of weights that a release asks for.

    For inferred data it is one full-batch step of SGD on the mean weighted cross-entropy, without
    dropout or regularisers, whose effect is already in the clients' updates.
    """
    match release:
        case InferredData(x, y, sample_weight):
            if not context.conveyed or context.conveyed[0] is not release:
                gradient = context.network.weighted_gradient(context.weights, x, y, sample_weight)
                context.conveyed = release, -context.settings.learning_rate / len(x) * gradient
            return context.conveyed[1]
        case SummedUpdate():
            return release.delta
        case Updates():
            return release.shares @ release.deltas
    raise ValueError(
        f"release returned a {type(release).__name__}. Return InferredData or a SummedUpdate, or "
        "give the method a `learn` stage that takes it."
    )


@dataclass(frozen=True)
class ServerSGD:
    """Step 9, for the update u: m ← momentum · m + u, then w ← w + learning_rate · m.

    With momentum it is FedAvgM (Hsu and others, 2019).
    """

    learning_rate: float = 1.0
    momentum: float = 0.0

    def __post_init__(self) -> None:
        check_number("The server's learning_rate", self.learning_rate, 1e-12, 1e12)
        check_number("momentum", self.momentum, 0, 0.9999)

    def __call__(self, release: Release, context: Context) -> np.ndarray:
        step, state = update_from(release, context), context.state
        if self.momentum:
            step = state["momentum"] = self.momentum * state.get("momentum", 0) + step
        return context.weights + self.learning_rate * step


class ByRarity(ServerSGD):
    """`ServerSGD` for a linear model of words, with an inverse document frequency.

    A word's step is multiplied by 1.3 / (1 + 5f), where f is the share of the public records that
    use it, and 1 for the bias. Common words would overshoot at the rate that the others need.
    """

    def __call__(self, release: Release, context: Context) -> np.ndarray:
        public = context.setup.public
        x, is_real = public.x[:: 1 + len(public) // 256], public.ids[0] >= 0  # or stand-ins
        shares = np.append(is_real * np.count_nonzero(x, axis=0) / len(x), 1)[:, None]
        step = (super().__call__(release, context) - context.weights).reshape(len(shares), -1)
        return context.weights + (step * 1.3 / (1 + 5 * shares)).ravel()


@dataclass(frozen=True)
class ServerAdam:
    """Step 9 as in FedAdam (Reddi and others, 2021): w ← w + learning_rate · m / (√v + tau).

    Here m and v are moving averages of the update and of its square, with no bias correction.
    """

    learning_rate: float = 0.01
    beta_1: float = 0.9
    beta_2: float = 0.99
    tau: float = 1e-3

    def __post_init__(self) -> None:
        for name in ("learning_rate", "tau"):
            check_number(f"The server's {name}", getattr(self, name), 1e-12, 1e12)
        for name in ("beta_1", "beta_2"):
            check_number(name, getattr(self, name), 0, 0.9999)

    def __call__(self, release: Release, context: Context) -> np.ndarray:
        update, state = update_from(release, context), context.state
        m = state["adam_m"] = self.beta_1 * state.get("adam_m", 0) + (1 - self.beta_1) * update
        v = state["adam_v"] = self.beta_2 * state.get("adam_v", 0) + (1 - self.beta_2) * update**2
        return context.weights + self.learning_rate * m / (np.sqrt(v) + self.tau)


class Learner:
    """A party with a model that learns from releases: the server, or the analyst."""

    def __init__(self, setup: Setup, method: "Method", key: int) -> None:  # noqa: UP037
        self._setup, self._method, self._key = setup, method, key
        self._state: State = {"weights": setup.checkpoint}
        self._step = copy.deepcopy(method.learn)  # or the parties would share a stage's attributes

    def latest(self) -> np.ndarray:
        """The model's weights, flat."""
        return self._state["weights"]

    def state(self) -> State:
        """All that the party remembers between rounds."""
        return self._state

    def restore(self, state: State) -> None:
        """Go on from a stored state."""
        self._state = state

    def _context(self, t: int) -> Context:
        least = self._method.min_records
        return Context(self._setup, self._key, t, self.latest(), self._state, least)

    def _learn(self, release: Release, context: Context) -> None:
        weights = np.asarray(self._step(release, context), np.float32)
        if weights.shape != context.weights.shape:
            raise ValueError(f"learn must return flat weights, not the shape {weights.shape}.")
        self._state["weights"] = weights


class Server(Learner):
    """Holds the model, trains it on what the analyst releases, and keeps the best one."""

    def broadcast(self) -> Broadcast:
        """Steps 1 and 10: send the model to the clients."""
        return Broadcast(self.latest())

    def project(self, seeds: Seeds, t: int) -> Any:
        """Step 3: take the clients' seeds, and help the analyst to compare their updates."""
        self._seeds = {t: seeds}
        return self._method.upload.project(seeds, self._context(t))

    def unmask(self, pools: Pools, t: int) -> np.ndarray | None:
        """Help the analyst to add up its pools. A round's second answer, if different, is withheld.

        Two answers would show the difference between two sums, and with it single updates.
        """
        if not len(pools.numbers) or t not in self._seeds:
            return None
        masks = self._method.upload.unmask(self._seeds[t], pools, self._context(t))
        answer = f"{t} {hashlib.sha256(masks.data).hexdigest()}"
        if self.answered().startswith(f"{t} ") and self.answered() != answer:
            return None
        self._state["answered"] = answer
        return masks

    def answered(self) -> str:
        """The round and digest of the last answer, which a checkpoint logs before it is sent."""
        return self._state.get("answered", "")

    def learn(self, release: Release | None, t: int) -> None:
        """Step 9: train on the release, if there is one."""
        if release is not None:
            self._learn(release, self._context(t))

    def review(self, value: float, t: int) -> None:
        """Step 11: keep the model unless its `metric` is worse than the best so far."""
        best = self._state.get("best_score", 0)
        if not value < best - self._setup.settings.metric_tolerance:  # So does having no score.
            kept = {"best_weights": self.latest(), "best_round": t, "best_score": max(best, value)}
            self._state |= kept
