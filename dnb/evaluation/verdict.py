"""Would naive Bayes have done? The answer in words, from the figures of the dependence analysis."""

from dnb.evaluation.metrics import Figures
from dnb.names import text_of

_ACCURACY_MARGIN, _LOSS_MARGIN = 0.005, 0.02
_BALANCED_MARGIN = 0.02  # It is the noisier, since it may rest on a few rows of a rare class.
_SMALL_SHIFT = 0.05  # in log-odds


def verdict_of(figures: Figures) -> str:
    """The answer, the figures behind it, and the cause of any difference."""
    return " ".join([_answer(figures), _evidence(figures), _cause(figures)])


def _answer(figures: Figures) -> str:
    """Accuracy alone would praise a model that never predicts a rare class, so the recalls count too."""
    overall, balanced = (
        (figures[name] - figures[f"nb_{name}"]) / margin
        for name, margin in (("accuracy", _ACCURACY_MARGIN), ("balanced_accuracy", _BALANCED_MARGIN))
    )
    has_good_probabilities = figures["nb_log_loss"] <= (1 + _LOSS_MARGIN) * figures["log_loss"] + 1e-4
    if max(overall, balanced) < 1:
        return "Yes." if has_good_probabilities else "For decisions, but not for probabilities."
    if overall <= -1:
        trade = "naive Bayes is right more often, and this model finds more of the smaller classes"
    elif balanced <= -1:
        trade = "this model is right more often, and naive Bayes finds more of the smaller classes"
    elif figures["rarest"]["nb_recall"] and not figures["rarest"]["recall"]:
        trade = "this model does better on the whole, but only naive Bayes finds any of the rarest class"
    else:
        return "No: this model makes better decisions."
    probabilities = "For probabilities, yes." if has_good_probabilities else "Not for probabilities."
    return f"{probabilities} In decisions, {trade}."


def _evidence(figures: Figures) -> str:
    rarest = figures["rarest"]
    return (
        f"Naive Bayes is right on {figures['nb_accuracy']:.1%} of rows, and this model on {figures['accuracy']:.1%}. "
        f"Of the rarest class, {text_of(rarest['class'])!r}, naive Bayes finds {rarest['nb_recall']:.0%} and this "
        f"model {rarest['recall']:.0%}. The log loss of naive Bayes is {figures['nb_log_loss']:.4f}, and this model's "
        f"is {figures['log_loss']:.4f}. They decide alike on {figures['agreement']:.1%} of rows."
    )


def _cause(figures: Figures) -> str:
    is_small = figures["mean_abs_log_df"] < _SMALL_SHIFT
    if not figures["edges"]:
        return "This model has no interactions, so it differs only in how it reads and weighs each column."
    if is_small and figures["cancellation"] < 0.5:
        return "Columns that go together do so evenly in all classes, so treating them as independent does no harm."
    if is_small:
        return "The errors that come of treating the columns as independent cancel one another."
    return "Naive Bayes treats the columns as independent, and this model also learns how they act together."
