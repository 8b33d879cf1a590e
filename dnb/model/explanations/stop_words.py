"""The words that a person would not accept as a reason, whatever the model makes of them."""

import runpy
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dnb.jit import Floats
from dnb.model.encoders import Encoder, WordVocabulary

_MORE_ENGLISH = "aren couldn did didn does doesn doing don hasn haven having isn just ll shall ve wasn weren wouldn"
_COMMON_SHARE = 0.004  # of a class's words
_COMMON_FACTOR = 10  # times the mean share of a word, which keeps the words of a small vocabulary


def stop_words(encoder: Encoder, counts: Floats) -> NDArray[np.bool_]:
    """Which of a text's words are English stop words, very common in every class, or pairs of such words.

    The counts are (code, class). A list of strings is not prose, and has none.
    """
    assert isinstance(encoder.coding, WordVocabulary)
    words = encoder.coding.values.to_pylist()
    if "list<" in (encoder.input.type or ""):
        return np.zeros(len(words), np.bool_)
    singles = np.flatnonzero([" " not in word for word in words])
    shares = counts[singles] / np.maximum(counts[singles].sum(axis=0), 1e-300)
    common = singles[shares.min(axis=1) >= max(_COMMON_SHARE, _COMMON_FACTOR / max(len(singles), 1))]
    stopped = _english() | {words[at] for at in common}
    return np.array([stopped.issuperset(word.split(" ")) for word in words], np.bool_)


@cache
def _english() -> frozenset[str]:
    """The list of scikit-learn, from its own file where possible, since importing the package takes a second."""
    spec = find_spec("sklearn")
    if spec and spec.origin and (file := Path(spec.origin).parent / "feature_extraction/_stop_words.py").is_file():
        listed = runpy.run_path(str(file))["ENGLISH_STOP_WORDS"]
    else:
        from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

        listed = ENGLISH_STOP_WORDS
    return frozenset([*listed, *_MORE_ENGLISH.split()])
