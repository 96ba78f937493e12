"""What users hold: sessions and options, and the contexts and versions behind them."""
