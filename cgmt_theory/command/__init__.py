"""The `cgmt` command."""
