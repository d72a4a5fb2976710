"""Passes on the finalized float `Network`, which keep the formats that it was trained with."""
