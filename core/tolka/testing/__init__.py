"""The checks that built-in families and backends pass, for plugin authors to use too.

The family checks need `torch` and `transformers`.
"""

from tolka.testing.backends import CONFORMANCE_CASES, check_op
from tolka.testing.families import (
    check_family,
    check_setting_matters,
    save_random_model,
    step_by_step_logits,
)

__all__ = [
    "CONFORMANCE_CASES",
    "check_family",
    "check_op",
    "check_setting_matters",
    "save_random_model",
    "step_by_step_logits",
]
