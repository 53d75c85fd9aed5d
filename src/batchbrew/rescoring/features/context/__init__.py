"""Context: evidence that the matches of a run hold about each other."""

from batchbrew.rescoring.features.context.elution import Elution
from batchbrew.rescoring.features.context.fitting import Context
from batchbrew.rescoring.features.context.mass import Mass

CONTEXTS: tuple[type[Context], ...] = (Elution, Mass)
"""Those that become features of a match. Protein context only re-ranks the rollups."""
