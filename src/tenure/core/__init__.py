"""What every layer shares: errors, dtypes, symbolic sizes, ownership and cancellation."""
