"""`tolka cache`"""

from __future__ import annotations

from datetime import datetime

import click

from tolka.cache_folder import cache_folder
from tolka_backend_kit import weight_cache


@click.command()
@click.option("--clear", is_flag=True, help="Remove every entry. Running models are not affected.")
def cache(clear: bool) -> None:
    """List or clear the packed weights that make a model's second load quick."""
    entries, folder = weight_cache.entries(), cache_folder()
    total = f"{len(entries)} entries, {sum(entry.bytes for entry in entries) / 2**20:.0f} MB"
    if clear:
        weight_cache.clear()
        click.echo(f"Removed {total}, from {folder}")
        return
    for entry in entries:
        used = datetime.fromtimestamp(entry.last_used)
        click.echo(f"{entry.bytes / 2**20:8.0f} MB  {used:%Y-%m-%d %H:%M}  {entry.description}")
    click.echo(f"{total}, in {folder}")
