"""Readers for the checkpoints of training frameworks."""
