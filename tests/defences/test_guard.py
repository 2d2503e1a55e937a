import dataclasses

import numpy as np
import pytest
from scipy.special import softmax

from deltasfl_core import Aggregate, Method, ServerAdam, ServerSGD, federate, load_dataset, train
from deltasfl_core.datasets import Client, Records
from deltasfl_core.defences import guard
from deltasfl_core.defences.guard import MIN_POOL_RECORDS
from deltasfl_core.protocol.messages import Updates
from deltasfl_core.protocol.selection import Selection
from deltasfl_core.protocol.settings import settings_for


@pytest.fixture(scope="module")
def words():
    """Made-up documents of very unequal lengths."""
    rng = np.random.default_rng(0)
    x = rng.random((600, 300)) < rng.uniform(0.01, 0.12, (600, 1))
    return federate(load_dataset((x.astype("f"), x[:, :150].argmax(axis=1) % 3)), 12, seed=0)


def first_sum(federation, **chosen):
    """The first round's Σ nₖuₖ as the server learns it, and the run."""
    run = train(federation, "noisy_sum", seed=0, callbacks=[stop], keep_transcript=True, **chosen)
    return run.transcript[0].release.delta * run.history.records[0], run


def stop(result):
    result.stop = True


def bound_of(run):
    """B for a linear model, whose gradient is the error times the record and a 1."""
    chosen, sizes = run.settings, run.setup.sizes
    steps = np.average(chosen.epochs * np.ceil(sizes / chosen.batch_size), weights=sizes)
    typical = np.median(np.sqrt(1 + np.square(run.federation.public.x).sum(axis=1)))
    return chosen.learning_rate * steps * chosen.error_clip * typical


@pytest.mark.parametrize(("rounds", "budgeted"), [(1, 40), (40, 40), (1000, 1000)])
@pytest.mark.parametrize("screen", ["none", "clipping"], ids=["masked", "unmasked"])
def test_the_noise_is_sized_for_the_whole_run(words, rounds, budgeted, screen):
    silent = {"tamper": lambda t, k, update: 0 * update, "screen": screen}
    total, run = first_sum(words, rounds=rounds, noise=0.5, **silent)
    assert total.std() == pytest.approx(0.5 * budgeted**0.5 * bound_of(run), rel=0.08)


def with_record(federation, x, y):
    """The federation with its first client's first record replaced."""
    first, *others = federation.clients
    records = Records(np.r_[[x], first.train.x[1:]], np.r_[y, first.train.y[1:]], first.train.ids)
    return dataclasses.replace(federation, clients=(Client(records, first.validation), *others))


@pytest.mark.parametrize("length", [1, 1000])
def test_no_record_pulls_harder_than_the_bound_however_long_or_wrong(words, length):
    """Swapping a record moves the sum by at most 2B. Without the guard, a long one moves it far."""
    chosen = {"hidden_units": 0, "epochs": 1, "batch_size": 1000, "learning_rate": 0.5}
    swapped = [with_record(words, np.full(300, length, "f"), y) for y in (0, 1)]
    (one, run), (other, _) = (first_sum(each, noise=0, **chosen) for each in swapped)
    bare = [first_sum(each, guard=False, **chosen)[0] for each in swapped]
    assert 0.5 * bound_of(run) < np.linalg.norm(one - other) <= 2.001 * bound_of(run)
    assert np.linalg.norm(bare[0] - bare[1]) > 10 * bound_of(run)


def test_one_step_is_the_sum_of_clipped_errors_times_weighed_records(words):
    total, run = first_sum(words, noise=0, epochs=1, batch_size=1000)
    records, (kernel, bias) = (
        Records.join([c.train for c in words.clients]),
        run.transcript[0].weights,
    )
    errors = softmax(records.x @ kernel + bias, axis=1) - np.eye(3)[records.y]
    x = np.c_[records.x, np.ones(len(records))]
    errors *= np.minimum(1, run.settings.error_clip / np.linalg.norm(errors, axis=1))[:, None]
    errors *= np.minimum(1, guard.typical_norm(words.public.x) / np.linalg.norm(x, axis=1))[:, None]
    wanted = -run.settings.learning_rate * x.T @ errors
    np.testing.assert_allclose(total, wanted.ravel(), atol=1e-3 * np.abs(wanted).max())


def test_a_dominant_client_does_not_inflate_the_noise(context):
    def bound(sizes):
        made = context()
        made.setup = dataclasses.replace(made.setup, sizes=sizes)
        return guard.pull(made)

    assert 1 < bound(np.r_[1200, np.full(99, 20)]) / bound(np.full(100, 20)) < 5


def test_each_pool_gets_noise_of_its_own(context):
    silent = Selection.usable(Updates(np.arange(3), np.zeros((3, 9999), "f"), np.ones(3)))
    rows = Aggregate(noise=lambda *_: 2)(silent, np.arange(3), context())
    np.testing.assert_allclose(np.cov(rows), 4 * np.eye(3), atol=0.2)


def test_the_guard_holds_under_an_early_stop(digits):
    run = train(digits, rounds=3, seed=0, max_edges=0, keep_transcript=True)
    assert run.history.pools.max() > 1
    for step in run.transcript:
        sizes = [len(digits.clients[k].train) for k in step.notes.used]
        assert np.bincount(step.notes.pools, weights=sizes).min() >= MIN_POOL_RECORDS


def test_many_clients_take_part_under_the_guard(digits):
    tiny = federate(digits.dataset, 1400, "iid", seed=0)
    assert settings_for(tiny).clients_per_round == 500
    assert settings_for(digits).clients_per_round == 100
    assert settings_for(digits, guard=False).clients_per_round == 30


def test_words_get_a_linear_model_more_noise_and_a_clip_that_follows_the_run(words, digits):
    usual = settings_for(words)
    assert (usual.hidden_units, settings_for(words, guard=False).hidden_units) == (0, 64)
    assert usual.noise > settings_for(words, True).noise > settings_for(digits).noise
    assert settings_for(words, rounds=400).error_clip == pytest.approx(usual.error_clip / 10)
    assert settings_for(words, rounds=400, learning_rate=0.01).error_clip == usual.error_clip


@pytest.mark.parametrize("method", ["noisy_sum", "fedavg"])
@pytest.mark.parametrize("public_fraction", [0.05, 0])
def test_a_common_word_takes_a_shorter_step(words, method, public_fraction):
    federation = federate(words.dataset, 12, seed=0, public_fraction=public_fraction)
    run = train(federation, method, rounds=1, seed=0, keep_transcript=True)
    sent, public = run.transcript[0].release, federation.public.x
    update = sent.shares @ sent.deltas if method == "fedavg" else sent.delta
    shares = np.r_[public.sum(axis=0) / max(len(public), 1), 1].repeat(3)
    step = run.final_weights - run.setup.checkpoint
    np.testing.assert_allclose(step, update * 1.3 / (1 + 5 * shares), atol=1e-5)


def test_only_the_default_linear_model_of_words_weighs_its_steps(words, digits):
    def learn(federation, stage, **chosen):
        return train(federation, Method(learn=stage), rounds=1, seed=0, **chosen).stages.learn

    plain = ServerSGD(momentum=0.5)
    assert learn(words, plain) != plain
    assert learn(words, plain).momentum == 0.5
    assert learn(words, ServerAdam()) == ServerAdam()
    assert learn(words, plain, hidden_units=4) == plain
    assert learn(words, plain, hidden_units=0, guard=False) == plain
    assert learn(digits, plain, hidden_units=0) == plain


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "former"),
    [
        ("digits", {"error_clip": 1}),
        pytest.param("cora", {"batch_size": 32}, marks=pytest.mark.data("cora")),
    ],
)
def test_four_large_clients_are_not_drowned_in_noise(name, former):
    few = federate(load_dataset(name), 4, seed=0)
    fedavg = train(few, "fedavg", guard=False, seed=0).test_accuracy
    usual, drowned = (train(few, "noisy_sum", seed=0, **kw).test_accuracy for kw in ({}, former))
    assert usual > max(fedavg - 0.04, drowned + 0.02)


def test_no_count_of_records_sets_the_clip_under_epsilon(digits):
    few = federate(digits.dataset, 4, seed=0)
    assert settings_for(few).error_clip < settings_for(few, epsilon=8).error_clip == 1


@pytest.mark.slow
@pytest.mark.data("cora")
def test_a_hidden_layer_learns_words_better_under_the_default_clip_than_under_a_loose_one():
    cora = federate(load_dataset("cora"), seed=0)
    usual, loose = (
        train(cora, "noisy_sum", hidden_units=8, error_clip=clip, seed=0).test_accuracy
        for clip in (None, 1)
    )
    assert usual > max(0.68, loose)
