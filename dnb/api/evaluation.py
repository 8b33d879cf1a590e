"""What an evaluation gives in Python."""

from collections.abc import Iterator, Mapping
from typing import Any

from dnb.evaluation.metrics import Figures


class Evaluation(Mapping[str, Any]):
    """Metrics by name, as keys or attributes: `result["auc"]` or `result.auc`. docs/evaluation.md lists them.

    Example:
        >>> result = dnb.evaluate(model, walks)
        >>> result.accuracy, result["baseline"]["accuracy"]
        (1.0, 0.5)
    """

    def __init__(self, figures: Figures) -> None:
        self._figures = figures

    def __getitem__(self, name: str) -> Any:
        return self._figures[name]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._figures:
            raise AttributeError(name)
        return self._figures[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._figures)

    def __len__(self) -> int:
        return len(self._figures)

    def __repr__(self) -> str:
        shown = [f"{name}={self[name]:.4f}" for name in ("accuracy", "log_loss", "auc") if self[name] is not None]
        return f"Evaluation(rows={self['rows']}, {', '.join(shown)})"

    def _repr_html_(self) -> str:
        from dnb.report import page

        return page.evaluation_view(self._figures)
