"""Making a model from examples, in three ways that share `plan.py` and `filling.py`.

Read `fit.py` for `fit`, `trainer.py` for the Trainer subclass, and `retraining.py` for `retrain`.
"""

from ..support import require_transformers

require_transformers()  # ahead of any module here, for the reason that model/__init__.py gives
