"""Chest CT: reading it, preparing it for a model, and its labels."""
