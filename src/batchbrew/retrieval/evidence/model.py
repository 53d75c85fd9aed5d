"""All that `train` learns from a library, and its stored form."""

import hashlib
from dataclasses import dataclass, field
from io import BytesIO
from typing import TYPE_CHECKING, Any

import numpy as np

from batchbrew.formats.io.paths import PathLike, as_path
from batchbrew.formats.results import documents
from batchbrew.retrieval.evidence.network import Network

if TYPE_CHECKING:
    from batchbrew.retrieval.evidence.analogues import Analogues
    from batchbrew.retrieval.evidence.fragment_model import FragmentModel

FORMAT_VERSION = 3
DOCUMENT, ARRAYS = FILES = ("model.json", "model.npz")


@dataclass(repr=False)
class FingerprintModel:
    """What `train` learns. Models of format versions 1 and 2 have only the network."""

    network: Network | None
    molecules: np.ndarray | None
    """First InChIKey blocks of the network's training molecules. Format version 1 lacks them."""
    fragments: "FragmentModel | None" = None
    analogues: "dict[str, Analogues]" = field(default_factory=dict)
    """By polarity."""

    def digest(self) -> str:
        """Equal for models that give equal scores, wherever they are stored."""
        digest = hashlib.sha256()
        for array in self._arrays().values():
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:10]

    def _arrays(self) -> dict[str, Any]:
        parts = {"fragments": vars(self.fragments) if self.fragments else {}}
        parts |= {polarity: each.arrays() for polarity, each in sorted(self.analogues.items())}
        named = {
            f"{part}.{name}": a for part, arrays in parts.items() for name, a in arrays.items()
        }
        return (vars(self.network) if self.network else {}) | named

    def encode(self) -> dict[str, bytes]:
        known: dict[str, Any] = {} if self.molecules is None else {"molecules": self.molecules}
        np.savez(arrays := BytesIO(), **self._arrays(), **known)
        content = {"attachment": documents.checksum(arrays.getvalue())}
        document = documents.stamped("fingerprint model", FORMAT_VERSION, content)
        return {DOCUMENT: documents.encode(document), ARRAYS: arrays.getvalue()}

    @classmethod
    def load(cls, folder: PathLike) -> "FingerprintModel":
        from batchbrew.retrieval.evidence.analogues import Analogues
        from batchbrew.retrieval.evidence.fragment_model import FragmentModel

        path = as_path(folder)
        document = documents.load(path / DOCUMENT, "fingerprint model", FORMAT_VERSION)
        stored = np.load(BytesIO(documents.attachment(path / ARRAYS, document)), allow_pickle=False)
        parts: dict[str, dict[str, Any]] = {"": {}}
        for key, array in stored.items():
            part, _, name = key.rpartition(".")
            parts.setdefault(part, {})[name] = array
        own, fragments = parts.pop(""), parts.pop("fragments", None)
        molecules = own.pop("molecules", None)
        return cls(
            Network(**own) if own else None,
            molecules,
            FragmentModel(**fragments) if fragments else None,
            {polarity: Analogues.of_arrays(**arrays) for polarity, arrays in parts.items()},
        )

    def __repr__(self) -> str:
        parts = {"network": self.network, "fragments": self.fragments, "analogues": self.analogues}
        return f"<FingerprintModel: {', '.join(name for name, part in parts.items() if part)}>"
