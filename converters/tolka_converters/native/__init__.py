"""Tolka's own format. docs/format.md defines it."""
