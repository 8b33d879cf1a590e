"""A night's candidate. It stays in the store's cache, for a step that is run alone or again."""

from dataclasses import dataclass
from functools import cached_property

from dnb.errors import DnbError
from dnb.io.models import load_model
from dnb.io.storage.folder import Folder, to_json
from dnb.model.file.archive import model_to_bytes
from dnb.model.fitted import FittedModel
from dnb.pipeline.store import CANDIDATES, cached

MODEL, HELD_OUT_MODEL = "model.dnb", "held-out.dnb"


@dataclass(frozen=True, eq=False)
class Candidate:
    """The `model` has every row counted in. Only the `held_out_model` is ever judged on the holdout."""

    model: FittedModel
    held_out_model: FittedModel
    start: float | None  # of its rows, if it has forgotten older ones

    @cached_property
    def files(self) -> dict[str, bytes]:
        """Its two model files, by name."""
        return {MODEL: model_to_bytes(self.model), HELD_OUT_MODEL: model_to_bytes(self.held_out_model)}

    def save(self, cache: Folder, name: str) -> None:
        """Keep it in place of any other."""
        files = self.files | {"window.json": to_json({"start": self.start})}
        cache.write_all({f"{name}-{file}": content for file, content in files.items()}, under=CANDIDATES)
        others = [other for other in cache.names(CANDIDATES) if not other.startswith((name, "."))]
        cache.remove(others, under=CANDIDATES)

    @classmethod
    def saved(cls, cache: Folder, name: str) -> "Candidate | None":
        """The candidate of that name, unless it is missing or damaged."""
        try:
            start = cached(cache, f"{CANDIDATES}/{name}-window.json")["start"]
            model, held_out = (load_model(cache.url(f"{CANDIDATES}/{name}-{file}")) for file in (MODEL, HELD_OUT_MODEL))
        except (DnbError, KeyError):
            return None
        return cls(model, held_out, start)
