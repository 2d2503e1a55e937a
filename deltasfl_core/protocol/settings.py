"""Every setting of a run, its default and its range. Importing this does not start TensorFlow."""

import dataclasses
import difflib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from deltasfl_core.checks import check_choice, check_count, check_number
from deltasfl_core.datasets import Federation, suiting
from deltasfl_core.graphs import DETECTORS

SCREENS = ("communities", "no_graph", "clipping", "multi_krum", "trimmed_mean", "median", "none")


def _checked(default: Any, check: Callable[..., None], *limits: Any) -> Any:
    return dataclasses.field(default=default, metadata={"check": check, "limits": limits})


@dataclass(frozen=True)
class Settings:
    """The keywords of `train`. Passing `None` for one asks for its default.

    Attributes:
        rounds: The most rounds to run.
        clients_per_round: How many clients to sample: one count, or a list of counts that the
            rounds take in turn. The guard adds clients to a round with too few records, and its
            default is as many as hold 10,000 records, up to 500.
        epochs: A client's passes over its records in a round.
        batch_size: The most records in a minibatch. An epoch is cut into equal batches.
        learning_rate: SGD's learning rate, for the clients and the server alike.
        target_accuracy: Stop once the clients' validation accuracy reaches this, from 0 to 1.
        metric: What picks the model to keep, on the validation records: "accuracy", or
            "balanced_accuracy", which is the mean recall and the default under balanced weights.
        metric_tolerance: A later model is kept if its `metric` is at most this far below the best.
        class_weight: Weighs each class in the clients' loss: "none", "balanced" (inversely to its
            share of the training records) or, in Python, a dict from class name to weight.
        hidden_units: The width of the default model's hidden layer. With 0 the model is linear.
        pretrain_epochs: Passes over the public records before the first round. A model of your
            own counts as pre-trained, so with `model=` the default is 0.
        guard: `False` switches off every defence and leaves the paper's literal method.
        noise: The guard's noise, averaged over the whole run, over one record's clipped pull. Less
            noise than the default may let the server or the analyst recover records.
        error_clip: Under the guard, the greatest norm of a record's logit error, which is at most
            √2 unclipped.
        screen: The analyst's rule against poisoning: "communities", "no_graph", "clipping",
            "multi_krum", "trimmed_mean", "median" (without the guard) or "none". Each needs whole
            updates, so it switches the masks off and lets the analyst read the records.
        neighbours: Each update's number of nearest neighbours in the gradient graph.
        detector: "louvain", "fast_greedy", "leading_eigenvector" or "edge_betweenness".
        max_edges: Stop blurring after adding this many edges.
        target_modularity: Stop blurring once the modularity has fallen to this.
        dummy_records: How many records DLG fits to each pool. Each is released as two rows.
        dlg_steps: DLG's steps for each pool.
        dummy_model: The analyst's model starts from the pre-trained checkpoint ("replica") or
            from fresh random weights ("unrelated"), which ends the run once the model diverges.
        epsilon: Asks for differential privacy with this budget for the whole run.
        privacy_unit: What that guarantee covers: a "client" with all its records, or a "record".
        delta: The δ of that guarantee.
        clip: Under differential privacy, the greatest norm of one client's update or one record's
            gradient. By default it follows the budget, and is smaller where the noise is heavier.
    """

    rounds: int = _checked(60, check_count, 1, 1_000_000)
    clients_per_round: int | tuple[int, ...] = 30
    epochs: int = _checked(2, check_count, 1, 1_000_000)
    batch_size: int = _checked(32, check_count, 1, 1_000_000)
    learning_rate: float = _checked(0.2, check_number, 1e-12, 1e12)
    target_accuracy: float | None = _checked(None, check_number, 0, 1)
    metric: str = _checked("accuracy", check_choice, ("accuracy", "balanced_accuracy"))
    metric_tolerance: float = _checked(0.0, check_number, 0, 1)
    class_weight: str | Mapping[str, float] = "none"
    hidden_units: int = _checked(64, check_count, 0, 16_384)
    pretrain_epochs: int = _checked(20, check_count, 0, 1_000_000)
    guard: bool = _checked(True, check_choice, (True, False))
    noise: float = _checked(0.1, check_number, 0, 100)
    error_clip: float = _checked(1.0, check_number, 1e-30, 2)
    screen: str = _checked("none", check_choice, SCREENS)
    neighbours: int = _checked(3, check_count, 1, 1_000_000)
    detector: str = _checked("louvain", check_choice, DETECTORS)
    max_edges: int | None = _checked(None, check_count, 0)
    target_modularity: float | None = _checked(None, check_number, 0, 1)
    dummy_records: int = _checked(128, check_count, 1, 16_384)
    dlg_steps: int = _checked(12, check_count, 1, 1_000_000)
    dummy_model: str = _checked("replica", check_choice, ("replica", "unrelated"))
    epsilon: float | None = _checked(None, check_number, 0.01, 1000)
    privacy_unit: str = _checked("client", check_choice, ("client", "record"))
    delta: float = _checked(1e-5, check_number, 1e-15, 0.5)
    clip: float | None = _checked(None, check_number, 1e-9, 1e9)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if field.metadata and (value := getattr(self, field.name)) is not field.default:
                field.metadata["check"](field.name, value, *field.metadata["limits"])
        for count in self.round_sizes or [()]:
            check_count("clients_per_round", count)
        if not isinstance(self.class_weight, Mapping):
            check_choice("class_weight, if not a dict,", self.class_weight, ("none", "balanced"))

    @property
    def round_sizes(self) -> tuple[int, ...]:
        """`clients_per_round` as a tuple."""
        sizes = self.clients_per_round
        return sizes if isinstance(sizes, tuple) else (sizes,)


_LARGE_ROUND, _MOST_CLIENTS = 10_000, 500
_STEPS = "rounds", "epochs", "learning_rate"


def settings_for(federation: Federation, own_model: bool = False, /, **chosen: Any) -> Settings:
    """The defaults of `train` on a federation, under each of `chosen` that is not `None`."""
    names = [field.name for field in dataclasses.fields(Settings)]
    for name in chosen.keys() - names:
        close = difflib.get_close_matches(name, names) or names
        raise ValueError(f"There is no setting {name!r}. Did you mean {' or '.join(close)}?")
    chosen = {name: value for name, value in chosen.items() if value is not None}
    num_clients = len(federation.clients)
    values = dict(federation.dataset.defaults)
    if not own_model:
        values |= suiting.for_many_classes(federation, *(getattr(Settings, s) for s in _STEPS))
    usual = min(values.get("clients_per_round", Settings.clients_per_round), num_clients)
    size = sum(len(client.train) for client in federation.clients) / num_clients
    if size * usual >= _LARGE_ROUND:  # The clients' work dwarfs DLG's, and a crowd hides a record.
        values |= {"dummy_records": 256, "dlg_steps": 16, "noise": 0.02}
    if chosen.get("guard", True):
        asked = Settings(**{k: v for k, v in (values | chosen).items() if k in _STEPS})
        if size * usual < _LARGE_ROUND and "epsilon" not in chosen:
            values |= suiting.for_few_clients(num_clients, size, asked.learning_rate * asked.epochs)
        values |= suiting.for_words(federation, own_model, chosen)
        if "epsilon" not in chosen or chosen.get("privacy_unit") == "record":
            # The noise is the same however few take part, so many do.
            usual = max(usual, min(round(_LARGE_ROUND / size), _MOST_CLIENTS, num_clients))
    if own_model or not len(federation.public):
        values["pretrain_epochs"] = 0
    if chosen.get("class_weight") == "balanced":  # Accuracy would keep a model that finds few.
        values["metric"] = "balanced_accuracy"
    values |= {"clients_per_round": usual, **chosen}
    sizes = values["clients_per_round"]
    if isinstance(sizes, Iterable) and not isinstance(sizes, str):
        values["clients_per_round"] = tuple(sizes)
    settings = Settings(**values)
    if max(settings.round_sizes) > num_clients:
        raise ValueError(
            f"clients_per_round is {max(settings.round_sizes):,}, but the federation has only "
            f"{num_clients:,} clients. Lower it, or federate with more clients."
        )
    return settings
