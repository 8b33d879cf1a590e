"""Seeded tables of random shapes, and ways to score a model of them."""

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score

from tests.support import shared


def random_shape(seed, rows=6000):
    """Rows to train on and rows to test on: some categories and numbers, one interaction, and a rarer class 1."""
    rng, count = np.random.default_rng(seed), rows + 10_000
    codes = {f"c{at}": rng.integers(rng.integers(2, 12), size=count) for at in range(rng.integers(1, 7))}
    numbers = {f"x{at}": rng.normal(size=count) for at in range(rng.integers(1, 5))}
    odds = sum(rng.normal(0, 0.5, 12)[one] for one in codes.values()) + sum(rng.normal() * x for x in numbers.values())
    odds += (codes["c0"] == 0) * (numbers["x0"] > 0) - rng.uniform(1, 3)
    frame = pd.DataFrame({name: one.astype(str) for name, one in codes.items()} | numbers)
    frame["class"] = (rng.random(count) < expit(odds)).astype(int)
    return frame[:rows], frame[rows:]


def public(name, rows=None):
    frame = pd.read_parquet(shared(f"data/sets/{name}.parquet"))
    frame = frame.iloc[np.random.RandomState(0).permutation(len(frame))].reset_index(drop=True)
    return frame[: len(frame) * 3 // 4][:rows], frame[len(frame) * 3 // 4 :]


def loss(model, frame):
    probabilities = model.predict_proba(frame)
    return log_loss(frame["class"], probabilities, labels=list(probabilities))


def auc(model, frame):
    return roc_auc_score(frame["class"] == model.classes[1], model.predict_proba(frame)[model.classes[1]])


def repeated(frame, times):
    return frame.loc[frame.index.repeat(times)]


def statements(frame, months=6):
    """Each row as a customer who has a statement every month."""
    rows = repeated(frame, months)
    return rows.assign(customer=rows.index, statement=np.tile(np.arange(months), len(frame)))


def smooth(seed, rows):
    """Numbers that act together and smoothly, which counted terms describe poorly; and the loss of the truth."""
    rng = np.random.default_rng(seed)
    x, kind = rng.normal(size=(6, rows)), rng.integers(3, size=rows)
    chance = expit(3 * np.tanh(x[0] + x[1] - x[2]) * x[3] + 2 * np.sin(x[4] + kind))
    frame = pd.DataFrame(x.T).add_prefix("x").assign(kind=kind.astype(str), **{"class": rng.random(rows) < chance})
    frame["x1"] = frame["x1"].mask(rng.random(rows) < 0.02)
    return frame, -np.mean(np.log(np.where(frame["class"], chance, 1 - chance)))
