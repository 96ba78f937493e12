"""The PyTorch implementation of each claimed operator: a table, with a file for each family."""

from tenure.core.families import import_families
from tenure.providers.cuda.operations.table import OPERATIONS

__all__ = ["OPERATIONS"]

import_families(__name__)
