"""transformers' `Trainer`, for a sharded model.

accelerate takes each rank for a whole copy of the model, and `Trainer` saves from one rank alone.
"""

from tpo.trainer._trainer import Trainer, TrainerMixin

__all__ = ["Trainer", "TrainerMixin"]
