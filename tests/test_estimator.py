import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.naive_bayes import CategoricalNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OrdinalEncoder
from sklearn.utils.estimator_checks import estimator_checks_generator

import dnb
from tests.support import assert_close, chain

FRAME = chain(classes=3).to_pandas().set_axis(range(1000, 1600))
X, Y = FRAME.drop(columns="y"), FRAME.y
CODES = OrdinalEncoder().fit_transform(X)


@pytest.mark.parametrize("structure", ["auto", "nb", "tan"])
def test_scikit_learns_own_checks(structure):
    for estimator, check in estimator_checks_generator(dnb.BayesClassifier(structure)):
        name = getattr(check, "func", check).__name__
        # `auto` takes a row for one observation, whatever it weighs.
        if "array_api" not in name and not (structure == "auto" and "weight_equivalence" in name):
            check(estimator)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, np.array], ids=["pandas", "polars", "numpy"])
def test_weights_and_a_given_prior_equal_categorical_nb(convert):
    weights, prior = np.arange(600) % 4 + 0.5, [0.1, 0.2, 0.7]
    ours = dnb.BayesClassifier("nb", class_prior=prior).fit(convert(X), Y, sample_weight=weights)
    theirs = CategoricalNB(class_prior=prior).fit(CODES, Y, sample_weight=weights)
    assert_close(ours.predict_proba(convert(X)), theirs.predict_proba(CODES))
    assert list(ours.predict(convert(X))) == list(theirs.predict(CODES))


def test_pandas_keeps_its_index():
    assert dnb.BayesClassifier("nb").fit(X, Y).predict(X).index.equals(X.index)


def test_partial_fit_on_rows_sorted_by_class_equals_one_fit():
    order, ours = np.argsort(Y.to_numpy(), kind="stable"), dnb.BayesClassifier("nb")
    for rows in np.array_split(order, 6):
        ours.partial_fit(X.iloc[rows], Y.iloc[rows], classes=Y.unique())
    assert_close(ours.predict_proba(X), CategoricalNB().fit(CODES, Y).predict_proba(CODES))


def test_it_works_in_a_pipeline_a_search_and_cross_validation():
    pipeline = make_pipeline(FunctionTransformer(), dnb.BayesClassifier("nb"))
    expected = cross_val_score(CategoricalNB(), CODES, Y, scoring="neg_log_loss")
    assert_close(cross_val_score(pipeline, X, Y, scoring="neg_log_loss"), expected)
    search = GridSearchCV(pipeline, {"bayesclassifier__structure": ["nb", "tan"]}, scoring="roc_auc_ovr").fit(X, Y)
    assert search.best_params_ == {"bayesclassifier__structure": "tan"}  # The columns are a chain.


def test_later_weights_count_though_the_first_rows_had_none():
    fitted = dnb.BayesClassifier().partial_fit(X, Y).partial_fit(X, Y, sample_weight=np.where(Y == "c002", 10, 1))
    assert fitted.model_.inspect()["class_counts"] == (Y.value_counts().sort_index() * [2, 2, 11]).tolist()


def test_its_model_has_the_real_labels_and_decides_as_it_does():
    labels = np.where(Y == "c002", "yes", "no")
    fitted = dnb.BayesClassifier("nb", threshold=0.1, class_prior=[0.6, 0.4]).fit(X, labels)
    expected = np.where(
        CategoricalNB(class_prior=[0.6, 0.4]).fit(CODES, labels).predict_proba(CODES)[:, 1] >= 0.1, "yes", "no"
    )
    for predictor in (fitted, fitted.model_, fitted.model_.deciding(prior=[0.6, 0.4])):
        assert predictor.predict(X).tolist() == expected.tolist()


@pytest.mark.parametrize("first", [0, "x0", pd.Index(["x0"]), [True, False, False, False]], ids=repr)
def test_a_column_is_chosen_by_position_name_or_mask(first):
    columns = dnb.BayesClassifier("nb", categorical=first).fit(CODES, Y).model_.inspect()["columns"]
    assert [column["name"] for column in columns if column["kind"] == "categorical"] == ["x0"]


def test_importances_follow_the_input_columns_and_select_them():
    days = pd.Timestamp("2024") + pd.to_timedelta(np.arange(600) * 7 + (Y == "c001").to_numpy(), "D")
    wide = pd.DataFrame({"same": "a", "when": days, "x1": X["x1"], "ignored": Y})
    selector = SelectFromModel(dnb.BayesClassifier("nb", ignore=["ignored"])).fit(wide, Y)
    importances = selector.estimator_.feature_importances_
    assert_close([importances.sum(), *importances[[0, 3]]], [1, 0, 0])
    assert importances[1] > importances[2] > 0
    assert selector.get_feature_names_out().tolist() == ["when"]
