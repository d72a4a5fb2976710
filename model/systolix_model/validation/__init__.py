"""The accuracy check of a quantized model, and the choice of the samples that it uses.

`deployment` chooses the samples and rejects a model that fails. `output_accuracy` does so for a
model that is only run, and `search` for a word length search. They take scores from
`measurement`, samples from `selection`, `duplicates` and `perturbations`, and error hints from
`advice`.
"""

from .deployment import MIN_SQNR_DB, Validation, record_sqnr, validate_model
from .output_accuracy import require_output_accuracy
from .search import search_with_validation

__all__ = [
    "MIN_SQNR_DB",
    "Validation",
    "record_sqnr",
    "require_output_accuracy",
    "search_with_validation",
    "validate_model",
]
