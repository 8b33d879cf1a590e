"""Finding the columns that give the label away. They often hold what is known only after the fact."""

from collections.abc import Sequence

import numpy as np

from dnb.counting.counts import Counts
from dnb.counting.labels import over_classes
from dnb.jit import Floats
from dnb.model.encoders import Encoder

_LEAK = 0.15  # of the prior's log loss, left by one feature alone


def giveaways(encoders: Sequence[Encoder], counts: Counts, units: Floats | float) -> list[str]:
    """The columns that alone predict the label almost surely, each observation left out in turn.

    An observation of each class weighs `units`. Missing counts as a value.
    """
    totals, prior, found = counts.classes.weights / units, counts.classes.shares_in(units), []
    for at, encoder in enumerate(encoders):
        own = counts.of_view(at) / units
        codes, labels = np.nonzero(own)
        cells, others = own[codes, labels], np.maximum(over_classes(own)[codes] - 1, 0)
        shares = (np.maximum(cells - 1, 0) + prior[labels]) / (others + 1)
        if not encoder.is_text and (cells * np.log(shares)).sum() > _LEAK * totals @ np.log(prior):
            found.append(encoder.input.column)
    return list(dict.fromkeys(found))
