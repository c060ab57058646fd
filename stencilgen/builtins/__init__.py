"""Helpers on whole fields."""
