"""What every layer shares: errors, dtypes, symbolic sizes, ownership and cancellation."""

import time

IMPORTED_NS = time.time_ns()  # before nearly all of Tenure's source was read
