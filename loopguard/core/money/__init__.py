"""What a run has spent, who pays for it, and how much of a subscription is used."""
