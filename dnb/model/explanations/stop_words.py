"""The words that a person would not accept as a reason, whatever the model makes of them."""

import numpy as np
from numpy.typing import NDArray

from dnb.counting.labels import over_classes
from dnb.jit import Floats
from dnb.model.encoders import Encoder, WordVocabulary

# Words that only do grammar. One that is also a common noun or verb, such as "mine" or "won", is left out.
_FUNCTION_WORDS = """
    an the this that these those each every either neither some any all both such other another
    me my myself we us our ours ourselves you your yours yourself yourselves he him his himself she her hers herself
    it its itself they them their theirs themselves who whom whose which what when where why how there here
    am is are was were be been being have has had having do does did doing
    can cannot could may might must shall should will would
    aren couldn didn doesn don hadn hasn haven isn shouldn wasn weren wouldn ll re ve
    about above across after against along among around as at before behind below between by down during for from in
    into of off on onto out over per since through to toward towards under until up upon via with within without
    and but or nor so yet if because although though unless whether while than then
    no not also just too very
"""
_ENGLISH = frozenset(_FUNCTION_WORDS.split())
_LEAST_ENGLISH = 0.2  # of all words, that are function words in English prose
_COMMON_SHARE = 0.004  # of a class's words
_COMMON_FACTOR = 10  # times the mean share of a word, which keeps the words of a small vocabulary
_MOST_UNEVEN = 3  # times as common in one class as in another


def stop_words(encoder: Encoder, counts: Floats) -> NDArray[np.bool_]:
    """Which of a text's words are function words, or pairs of them.

    The counts are (code, class). A list of strings is not prose, and has none.
    """
    assert isinstance(encoder.coding, WordVocabulary)
    words = encoder.coding.values.to_pylist()
    if "list<" in (encoder.input.type or ""):
        return np.zeros(len(words), np.bool_)
    singles = [at for at, word in enumerate(words) if " " not in word]
    stopped = _ENGLISH | _foreign_function_words([words[at] for at in singles], counts[singles])
    return np.array([stopped.issuperset(word.split(" ")) for word in words], np.bool_)


def _foreign_function_words(words: list[str], counts: Floats) -> set[str]:
    """Of a text that is not English, the words that are very common in every class, and about equally so."""
    totals = over_classes(counts)
    if totals @ [word in _ENGLISH for word in words] >= _LEAST_ENGLISH * totals.sum():
        return set()
    shares = counts / np.maximum(counts.sum(axis=0), 1e-300)
    least, most = shares.min(axis=1), shares.max(axis=1)
    is_common = least >= max(_COMMON_SHARE, _COMMON_FACTOR / len(words))
    return {words[at] for at in np.flatnonzero(is_common & (most <= _MOST_UNEVEN * least))}
