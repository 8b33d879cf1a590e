"""NB, TAN and KDB from their definitions, a row at a time. It shares no code with dnb."""

from collections import Counter
from itertools import combinations
from math import log

import numpy as np


class BruteForce:
    def __init__(self, table, target="y", weight=None):
        self.target = target
        self.rows = [(row, row[weight] if weight else 1) for row in table.to_pylist() if row[target] is not None]
        self.features = sorted(set(table.column_names) - {target, weight})
        self.values = {name: {value for (value,) in self.count(name)} for name in self.features}
        self.classes = sorted(label for (label,) in self.count(target))
        self.cmi = {}
        for a, b in combinations(self.features, 2):
            self.cmi[a, b] = self.cmi[b, a] = self.information(a, b, target)

    def count(self, *names):
        """Over the rows in which all of these columns are present."""
        counts = Counter()
        for row, weight in self.rows:
            cell = tuple(row[name] for name in names)
            if None not in cell and weight:
                counts[cell] += weight
        return counts

    def information(self, first, second, *given):
        joint, firsts, seconds, strata = self.count(first, second, *given), Counter(), Counter(), Counter()
        for (a, b, *c), n in joint.items():
            firsts[a, *c] += n
            seconds[b, *c] += n
            strata[*c,] += n
        terms = (n * log(n * strata[*c,] / firsts[a, *c] / seconds[b, *c]) for (a, b, *c), n in joint.items())
        return sum(terms) / joint.total()

    def tree(self, root=None):
        """Prim's maximum spanning tree, as (parent, child)."""
        reached, edges = [root or self.features[0]], []
        while outside := [name for name in self.features if name not in reached]:
            edges.append(max(((a, b) for a in reached for b in outside), key=self.cmi.get))
            reached.append(edges[-1][1])
        return edges

    def k_dependence(self, k):
        order = sorted(self.features, key=lambda name: -self.information(name, self.target))
        return [
            (parent, child)
            for rank, child in enumerate(order)
            for parent in sorted(order[:rank], key=lambda name: -self.cmi[name, child])[:k]
        ]

    def posteriors(self, table, edges, alpha=1):
        """An unknown value is skipped, and one with an unknown parent is taken naively."""
        rows, priors = table.to_pylist(), self.count(self.target)
        scores = np.tile([log(priors[label,]) for label in self.classes], (len(rows), 1))
        for child in self.features:
            parents = tuple(parent for parent, other in edges if other == child)
            tables = {}
            for given in {(), parents}:
                cells, contexts = self.count(child, self.target, *given), Counter()
                for cell, n in cells.items():
                    contexts[cell[1:]] += n
                tables[given] = cells, contexts
            for at, row in enumerate(rows):
                if row[child] not in self.values[child]:
                    continue
                given = parents if all(row[name] in self.values[name] for name in parents) else ()
                cells, contexts = tables[given]
                for index, label in enumerate(self.classes):
                    context = (label, *(row[name] for name in given))
                    total = contexts[context] + alpha * len(self.values[child])
                    scores[at, index] += log((cells[row[child], *context] + alpha) / total)
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)
