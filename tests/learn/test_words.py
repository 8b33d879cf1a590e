import json
import logging
import sys
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB

import dnb
from dnb.counting.words import _composed, words_of
from tests.support import added, assert_close, chain, proba, shared


def messages(count=300, seed=0):
    """Ordinary columns, and a `note` in which "prize" gives the class `c001` away."""
    rng, table = np.random.default_rng(seed), chain(count, seed=seed)
    words = [[f"w{number}" for number in rng.zipf(1.5, 8) % 40] for _ in range(count)]
    marked = (one + ["Prize!"] * (label == "c001") for one, label in zip(words, table["y"].to_pylist(), strict=True))
    return added(table, note=list(map(" ".join, marked)))


def nb(data, **options):
    return dnb.train(data, "y", **{"structure": "nb", "text": "note"} | options)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Héllo, WORLD_1 a I'm 42", ["héllo", "world_1", "42"]),
        ("cafe\u0301 caf\u00e9", ["caf\u00e9", "caf\u00e9"]),
        ("Привет हिन्दी 🙂 東京ab", ["привет", "हिन्दी", "東", "京", "ab"]),
        ("", []),
    ],
)
def test_tokens_follow_unicode(text, words):
    starts, found = words_of(pa.array(["skipped", None, text])[1:])
    assert (starts.tolist(), found.to_pylist()) == ([0, 0, len(words)], words)


def test_text_is_composed_as_python_composes_it():
    every = [chr(point) for point in range(sys.maxunicode + 1) if unicodedata.category(chr(point))[0] != "C"]
    spelt = [unicodedata.normalize("NFD", one) for one in every]
    partly = [unicodedata.normalize("NFC", one[:-1]) + one[-1] for one in spelt if len(one) > 2]
    marks = [one for one in every if unicodedata.combining(one)]
    texts = every + spelt + partly + [f"a{first}{second}" for first in marks[::7] for second in marks]
    texts += [one + mark for one in every[:10_000] for mark in "\u0301\u0323\u093c\u09be\u1161\u11a8"]
    assert _composed(pa.array(texts)).to_pylist() == [unicodedata.normalize("NFC", one) for one in texts]


def test_nb_equals_multinomial_nb():
    train, test, vectorizer = messages(), added(messages(3), note=["w1 w1 unknown", "", "PRIZE w2"]), CountVectorizer()
    peer = MultinomialNB(alpha=0.5).fit(vectorizer.fit_transform(train["note"].to_pylist()), train["y"].to_pylist())
    expected = peer.predict_proba(vectorizer.transform(test["note"].to_pylist()))
    assert_close(proba(nb(train, feature="note", alpha=0.5), test), expected)


def test_lists_of_strings_are_words_in_json_lines_too(tmp_path):
    table = messages()
    lists = added(table, note=[note.lower().replace("!", "").split() for note in table["note"].to_pylist()])
    (path := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, lists.to_pylist())))
    assert_close(proba(nb(path, text=None), path), proba(nb(table), table))


@pytest.mark.parametrize("structure", ["nb", "tan", "kdb", "auto"])
def test_words_stand_beside_other_columns_are_reasons_and_take_updates(tmp_path, structure):
    model, more = nb(messages(), structure=structure), messages(seed=1)
    assert model.features == ["note", "x0", "x1", "x2", "x3"]
    dnb.score(model, more, tmp_path / "out", keep="y", reasons=1)
    scores = pq.read_table(tmp_path / "out").to_pandas()
    assert scores[scores.y == "c001"].reason_1.str.contains("prize").mean() > 0.9

    before, after = model.fitted, model.update(added(more, note=["prize novel"] * 300)).fitted
    gains = (after.counts.columns[0] - before.counts.columns[0]).sum(axis=1)
    assert (gains[after.encoders[0].coding.values.to_pylist().index("prize")], gains.sum()) == (300, 300)


def test_an_update_equals_training_on_all_rows_when_no_word_is_new(tmp_path):
    table = messages()
    nb(table).update(table).save(tmp_path / "m.dnb")
    assert dnb.load(tmp_path / "m.dnb").version == nb(pa.concat_tables([table, table])).version


def test_the_vocabulary_is_bounded_and_keeps_frequent_words():
    words = nb(messages(), max_values=30).fitted.encoders[0].coding.values.to_pylist()
    assert len(words) <= 30
    assert "w1" in words


def test_prose_that_was_not_named_is_pointed_out(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("dnb"), "propagate", True)
    nb(messages())
    assert "prose" not in caplog.text
    nb(messages(), text=None)
    assert "'note' looks like prose" in caplog.text


def test_the_default_is_accurate_on_sms_spam():
    path = shared("data/sets/sms-spam.parquet")
    (text,) = set(pq.read_schema(path).names) - {"class", "fold"}
    results = dnb.cross_validate(path, "class", text=text, feature=text)
    assert results["auto"]["accuracy"] >= 0.985
