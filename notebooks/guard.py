# %% [markdown]
# # The guard: its price and its limits
#
# The paper's method lets the server [recover records](leakage.ipynb), so [a
# guard](../book/threat_model.md) is on by default. On Cora it takes the membership AUC to
# **{glue:text}`default_auc`**, and costs **{glue:text}`cora_loss`** points of accuracy.
# In harder runs, of up to 1,000 rounds, the server recovers **{glue:text}`server_total`** records
# and the analyst **{glue:text}`analyst_total`**.

# %% tags=["parameters", "needs-cora"]
seed = 0
repetitions: int | None = None  # None: the stored seeds
recompute = False
cluster: int | str | None = None  # recompute on this many local workers, or at this address

# %% tags=["hide-cell"]
import pandas as pd

from deltasfl_book import notebook, privacy_plots, style
from deltasfl_book.notebook import EXACT, glue, show_figure, show_table
from deltasfl_book.privacy_plots import aim, count, show_audits, show_seeds
from deltasfl_book.statistics import estimate, estimates, paired_difference, select
from deltasfl_book.studies import privacy

notebook.start()

# %% [markdown]
# ## With and without the noise
#
# Each client clips its records' errors, so that no record adds more than about $B$ to a round's
# weighted sum. Each pool's sum then gets Gaussian noise with the standard deviation
#
# $$
# \sigma = \texttt{noise} \cdot \sqrt{T} \cdot B,
# $$
#
# where $T$ is the number of rounds, and at least 40. An observer who averages all the rounds is
# left with the same noise however long the run is. Here is the default on Cora, where `noise` is
# {glue:text}`default_noise`, beside a run that keeps the clipping and has no noise. Three rounds
# of FedAvg show that the attacks work.

# %%
from deltasfl_core import audit, federate, load_dataset, train

federation = federate(load_dataset("cora"), seed=seed)
kept = {"seed": seed, "keep_transcript": True}
runs = {
    "FedAvg": train(federation, "fedavg", guard=False, rounds=3, **kept),
    "No noise": train(federation, noise=0, **kept),
    "Default": train(federation, **kept),
}
attacks = ["reconstruction", "membership"]
audits = {name: audit(run, "server", attacks=attacks, progress=False) for name, run in runs.items()}

# %% tags=["hide-input"]
tolerances = {
    "recovered": 0.005,
    "positive_control": 0,
    "membership_auc": 0.01,
    "membership_tpr": 0.03,
}
show_audits(audits, tolerances, "Cora, in this run")
glue(default_noise=runs["Default"].settings.noise, format="g", tolerance=EXACT)

# %% [markdown]
# Clipping and a large pool already keep our attacks from rebuilding a record. But without noise,
# [the regression attack](attacks.ipynb#membership-and-label-mix) tells which records were trained
# on. The rest of the page rests on the stored seeds.
#
# ## The price
#
# The reference is FedAvg with `guard=False`: 64 hidden units, 30 clients a round and no defence.

# %% tags=["hide-input"]
trade_off = privacy.TRADE_OFF.load(seed, repetitions, recompute)
defaults = privacy.DEFAULTS.stored()
paired = select(defaults, observer="server").query("dataset != 'fashion_mnist'")
accuracy = estimates(paired, "test_accuracy", ["dataset", "method"]).unstack(sort=False)
gaps = pd.Series(
    {
        name: 100 * paired_difference(rows, "test_accuracy", "deltasfl", "fedavg")
        for name, rows in paired.groupby("dataset", sort=False)
    }
)
price = pd.DataFrame({"Default": accuracy.deltasfl, "FedAvg": accuracy.fedavg, "Points": gaps})
show_table(
    price.rename(style.label).rename_axis(None),
    {"Default": ".1%", "FedAvg": ".1%", "Points": "+.1f"},
    EXACT,
    f"Held-out accuracy ({paired.seed.nunique()} seeds)",
)
draws = privacy.DRAWS.load(seed, repetitions, recompute)
by_draw = draws.groupby("draw").test_accuracy.mean()
by_draw[len(by_draw)] = accuracy.deltasfl.cora.mean
loss = 100 * estimate(accuracy.fedavg.cora.mean - by_draw)
glue(cora_loss=loss, format=".1f", tolerance=EXACT)
glue(worst_draw=by_draw.min(), best_draw=by_draw.max(), format=".1%", tolerance=EXACT)
glue(draws=len(by_draw), one_point=aim(loss.mean <= 1), two_points=aim(loss.mean <= 2))

# %% [markdown]
# On Cora the noise is heavy enough for luck to move even that mean. So we trained on the same
# splits with {glue:text}`draws` draws of it, the one above among them. Their means run from
# {glue:text}`worst_draw` to {glue:text}`best_draw`, a loss of **{glue:text}`cora_loss`** points,
# which is the better estimate. By it, our aim of losing at most 1 point is {glue:text}`one_point`,
# and our limit of 2 is {glue:text}`two_points`. On words, FedAvg does better still with the
# default's linear model and every client, and [the gap to that](table_1.ipynb) is wider.
# [The chapter on images](images.ipynb) gives the price on Fashion-MNIST.
#
# `noise` moves along the whole trade-off. Each point below is labelled with its value.

# %% tags=["hide-input"]
show_figure(
    privacy_plots.plot_trade_off(trade_off, defaults),
    alt="On Cora and CiteSeer, more noise lowers both the membership scores and the accuracy. "
    "The default gives up a little accuracy for a large fall in both scores.",
)
usual = select(defaults, dataset="cora", method="deltasfl", observer="server")
none, loud = (select(trade_off, dataset="cora", noise=noise) for noise in (0, 1.2))
for key, rows in {"quiet": none, "default": usual, "loud": loud}.items():
    glue(**{f"{key}_auc": rows.membership_auc.mean()}, format=".2f", tolerance=EXACT)
    glue(**{f"{key}_accuracy": rows.test_accuracy.mean()}, format=".1%", tolerance=EXACT)
glue(trade_off_seeds=trade_off.seed.nunique())

# %% [markdown]
# On Cora, over {glue:text}`trade_off_seeds` seeds, no noise gives an accuracy of
# {glue:text}`quiet_accuracy` at an AUC of {glue:text}`quiet_auc`. The default gives
# {glue:text}`default_accuracy` at {glue:text}`default_auc`, and `noise=1.2` gives
# {glue:text}`loud_accuracy` at {glue:text}`loud_auc`.
#
# Why is it so dear? Cora has nearly as many words as training papers. A model that learns what a
# rare word means has learnt it from a handful of papers, and an attacker who weighs rare words can
# tell which. That is our reading, not a proof.
#
# ## Harder cases
#
# A long, slow run suits [gradient disaggregation](attacks.ipynb#gradient-disaggregation), which
# needs a schedule to regress on. So these runs on Cora draw 30 of the 100 clients a round.
#
# - **Low rates** keep each client's update nearly the same from round to round.
# - **A resumed run** is extended past the rounds for which its first noise was sized.
# - **One record a client**: a client's update is then a record. Each of 100 rounds draws 200 of 400
#   such clients, at the rate 0.05.
# - **64 hidden units** give an observer more mixtures to work with than a linear model.
# - **One dominant client** holds about three fifths of the records, and takes many steps.
#
# First the control, which shows that the attacks bite. It has the paper's model, large pools, and
# fixed noise at the analyst, which does not grow with the run.

# %% tags=["hide-input"]
stress, fixed = (
    s.load(seed, repetitions, recompute) for s in (privacy.STRESS, privacy.FIXED_NOISE)
)
columns = ["recovered", "recovered_control", "rare_words_auc", "test_accuracy"]
show_seeds(fixed, "variant", columns, "Fixed noise: the server")

# %% [markdown]
# Fixed noise wears off. Now the guard:

# %% tags=["hide-input"]
server, analyst = (select(stress, observer=name) for name in ("server", "analyst"))
show_seeds(server, "variant", columns, "The guard: the server")
show_seeds(analyst, "variant", columns[:-1], "The guard: the analyst")

words = stress.groupby(["variant", "observer"]).rare_words_auc.mean().max()
broken = select(fixed, variant=privacy.SLOW)
glue(server_total=count(server), analyst_total=count(analyst))
glue(records_aim=aim(stress.recovered.max() == 0), words_aim=aim(words <= 0.65))
glue(most_words=words, fixed_words=estimate(broken.rare_words_auc).mean, format=".2f", tolerance=0)
wide = select(server, hidden_units=64)
glue(wide_gain=100 * (wide.test_accuracy - wide.start_accuracy).mean(), format=".1f", tolerance=0)
glue(positive_control=stress.positive_control.mean(), format=".0%", tolerance=EXACT)

# %% [markdown]
# We aim at a rare-words AUC of at most 0.65, where 0.5 is chance. That is {glue:text}`words_aim`:
# the highest is {glue:text}`most_words`, against {glue:text}`fixed_words` for fixed noise over 300
# rounds. The aim of no record at all is {glue:text}`records_aim`. The positive control averages
# {glue:text}`positive_control`.
#
# These runs pay in accuracy. The noise on a sum is the same however few take part, so a run with
# fewer clients a round learns less. With 64 hidden units as well, it gains only
# {glue:text}`wide_gain` points on its pre-trained checkpoint. Keep the defaults if you can.
#
# ## A few large clients
#
# A client with many records takes many steps a round, and $B$ counts them all. So with few clients
# [the defaults](../book/api.md#defaults) change: words get larger batches, and other records a
# lower clip. Here the records belong to six clients, a number that those rules were not tuned on.

# %% tags=["hide-input"]
few = privacy.FEW_CLIENTS.load(seed, repetitions, recompute)
ours, bare = (select(few, method=name, observer="server") for name in ("deltasfl", "fedavg"))
columns = ["membership_auc", "membership_tpr", "test_accuracy"]
show_seeds(bare, "dataset", columns, "Six clients, FedAvg: the server")
show_seeds(ours, "dataset", ["recovered", *columns], "Six clients, the default: the server")
losses = bare.groupby("dataset").test_accuracy.mean() - ours.groupby("dataset").test_accuracy.mean()
glue(few_loss=100 * losses.max(), format=".1f", tolerance=EXACT)
glue(few_analyst=count(select(few, observer="analyst")))

# %% [markdown]
# The default loses at most {glue:text}`few_loss` points, and the analyst recovers
# {glue:text}`few_analyst` records.
#
# ## Limits
#
# - The guard's defaults were chosen on these datasets.
# - The defaults for words go by the features as the model gets them. `federate` centres counts and
#   TF-IDF weights, which then count as dense and get less noise. Pass words as 0 or 1.
# - $B$ rests on how public records move the model, so it is no strict bound.
# - Each run has its own budget. An observer who sees several runs on the same records can average
#   them, and extending a run spends somewhat more than its budget.
# - Our attacks on dense data are weaker than those on words, so Cora is the harder test.
# - For a guarantee, use [differential privacy](differential_privacy.ipynb).
