"""What leaks: under the defaults, by method, under stress, with other noise, and with epsilon."""

from typing import Any

from deltasfl_book import canaries, leakage
from deltasfl_book.studies import Study
from deltasfl_book.tolerances import ACCURACY, UNCHECKED

_TOLERANCES = {
    **dict.fromkeys(["start_accuracy", "test_accuracy", "replica_agreement"], ACCURACY),
    **dict.fromkeys(["recovered", "recovered_control"], 0.01),
    **dict.fromkeys(["inferred_are_real", "inferred_control", "update_cosine"], 0.02),
    **dict.fromkeys(["membership_auc", "membership_control", "loss_auc", "gradient_auc"], 0.02),
    **dict.fromkeys(["rare_words_auc", "rare_words_control"], 0.02),
    **dict.fromkeys(["membership_tpr", "label_mix", "label_mix_control"], 0.05),
    "membership_attack": UNCHECKED,
}
_CORA = {"dataset": "cora"}
_BARE = {"guard": False}
_MEMBERSHIP = {"observers": "server", "attacks": "membership"}


def _variants(shared: dict[str, Any], variants: dict[str, Any]) -> list[dict[str, Any]]:
    return [{**shared, "variant": name, **settings} for name, settings in variants.items()]


_SMALL = ["cora", "citeseer", "digits", "geolife"]
_FEDAVG = {"method": "fedavg", **_BARE, "observers": "server"}
DEFAULTS = Study(
    "privacy_defaults",
    [
        {"dataset": _SMALL, "method": "deltasfl"},
        {"dataset": "fashion_mnist", "method": "deltasfl", "rounds_attacked": 6},
        {"dataset": _SMALL, **_FEDAVG},
    ],
    seeds=5,
    measure=leakage.audited,
    tolerances=_TOLERANCES,
    check={"dataset": "cora", "method": "fedavg"},
)

DRAWS = Study(
    "privacy_draws",
    {**_CORA, "draw": list(range(6))},
    seeds=5,
    measure=leakage.redrawn,
    tolerances=_TOLERANCES,
    check={"draw": 0},
)

PAPERS_METHOD = "The paper's method"
_METHODS = {
    "Secure sum": {"method": "secure_sum"},
    "Unblurred pools": {"max_edges": 0},
    "Random pools": {"max_edges": 0, "method": "random_pools"},
    PAPERS_METHOD: {"observers": "server analyst"},
}
METHODS = Study(
    "privacy_methods",
    _variants({**_CORA, **_BARE, "observers": "server"}, _METHODS),
    seeds=5,
    measure=leakage.audited,
    tolerances=_TOLERANCES,
    check={"variant": "Secure sum"},
)

# Where every client is in every round, there is no schedule to regress on. So these sample.
_SAMPLED = {**_CORA, "clients_per_round": 30, "attacks": "reconstruction rare_words"}
SLOW = "Rate 0.05, 300 rounds"
_STRESSES = {
    SLOW: {"learning_rate": 0.05, "rounds": 300},
    "Rate 0.01, 1,000 rounds": {"learning_rate": 0.01, "rounds": 1000},
    "Rate 1, 40 rounds resumed to 300": {"learning_rate": 1, "first_rounds": 40, "rounds": 300},
    "One record a client": {
        "case": "one_record_each",
        "strength": 400,
        "clients_per_round": 200,
        "learning_rate": 0.05,
        "rounds": 100,
    },
    "64 hidden units": {"hidden_units": 64},
    "One dominant client": {"case": "dominant_client", "strength": 0.6},
}
STRESS = Study(
    "privacy_stress",
    _variants(_SAMPLED, _STRESSES),
    seeds=5,
    measure=leakage.audited,
    tolerances=_TOLERANCES,
    check={"variant": "One dominant client"},
)

# The defaults were chosen with other numbers of clients, and on seeds from 100 up.
_FEW = {"dataset": ["cora", "citeseer", "digits"], "num_clients": 6}
FEW_CLIENTS = Study(
    "privacy_few_clients",
    [
        {**_FEW, "method": "deltasfl", "attacks": "reconstruction membership"},
        {**_FEW, **_FEDAVG, "attacks": "membership"},
    ],
    seeds=5,
    measure=leakage.audited,
    tolerances=_TOLERANCES,
    check={"dataset": "digits", "method": "deltasfl"},
)

_CONTROLS = {name: _STRESSES[name] for name in (SLOW, "One record a client")}
FIXED_NOISE = Study(
    "privacy_fixed_noise",
    _variants(
        {**_SAMPLED, **_BARE, "method": "fixed_noise", "observers": "server"},
        {"Rate 0.05, 10 rounds": {"learning_rate": 0.05, "rounds": 10}, **_CONTROLS},
    ),
    seeds=2,
    measure=leakage.audited,
    tolerances=_TOLERANCES | {"rare_words_auc": 0.04},  # Another processor draws other noise.
    check={"rounds": 10},
)

TRADE_OFF = Study(
    "privacy_trade_off",
    {"dataset": ["cora", "citeseer"], "noise": [0, 0.3, 1.2], **_MEMBERSHIP},
    seeds=5,
    measure=leakage.audited,
    tolerances=_TOLERANCES,
    check={"dataset": "cora", "noise": 0.3},
)

_POOLS = {
    "Unblurred pools": {"max_edges": 0},
    "10 edges added": {"max_edges": 10},
    "Blurred to one pool": {},
    "Random pools": {"max_edges": 0, "method": "random_pools"},
}
PROFILES = Study(
    "privacy_profiles",
    _variants({**_CORA, "rounds": 10, **_BARE}, _POOLS),
    seeds=5,
    measure=leakage.profiles,
    tolerances={"explained": 0.1, "pools": 1},
    check={"variant": "Blurred to one pool"},
)

BATCHES = Study(
    "privacy_batches",
    [
        {"dataset": ["cora", "digits"], "size": [1, 8, 22], "dlg": True},
        {"dataset": "cora", "size": [40, 60, 80, 120]},
    ],
    seeds=3,
    measure=leakage.batches,
    tolerances={"recovered": 0.05, "recovered_control": 0.01},
    check={"dataset": "cora", "size": 40},
)

SEPARATION = Study(
    "privacy_separation",
    {"dataset": _SMALL, **_BARE},
    seeds=3,
    measure=leakage.separation,
    tolerances=_TOLERANCES,
    check={"dataset": "digits"},
)

_BY_RECORD = {"privacy_unit": "record", "epsilon": 8}
EPSILONS = Study(
    "privacy_epsilons",
    [
        {**_CORA, **_BY_RECORD},
        {"dataset": "citeseer", **_BY_RECORD, **_MEMBERSHIP},
        {**_CORA, "privacy_unit": "client", "epsilon": [2, 8, 32], **_MEMBERSHIP},
    ],
    seeds=5,
    measure=leakage.audited,
    tolerances=_TOLERANCES,
    check={"privacy_unit": "client", "epsilon": 2},
)

CANARIES = Study(
    "privacy_canaries",
    {**_CORA, "epsilon": [1, 8, 1000], "rounds": 10},
    seeds=5,
    measure=canaries.canary_audit,
    tolerances={"right": 4, "lower_bound": 0.4},
    check={"epsilon": 8},
)

STUDIES = [
    DEFAULTS,
    DRAWS,
    METHODS,
    STRESS,
    FEW_CLIENTS,
    FIXED_NOISE,
    TRADE_OFF,
    PROFILES,
    BATCHES,
    SEPARATION,
    EPSILONS,
    CANARIES,
]
