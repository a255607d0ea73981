"""What a campaign, a history or a backtest has to tell a person."""
