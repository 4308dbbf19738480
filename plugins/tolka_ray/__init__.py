"""Tolka on a Ray cluster."""
