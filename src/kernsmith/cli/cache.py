"""`kernsmith cache`."""

from typing import Annotated

import typer

from kernsmith.cache import settings
from kernsmith.cache.shelf import Shelf, Stored
from kernsmith.errors import UsageError

cache = typer.Typer(help="Inspect or shrink the cache of compiled binaries.", no_args_is_help=True)


@cache.command()
def info() -> None:
    """Say where the cache and its read-only layers are, and what they hold."""
    own = Shelf(settings.directory())
    print(f"cache  {own.directory}: {_describe(own, any_owner=False)}; the cap is {_size(settings.cap_bytes())}")
    for directory in settings.layers():
        print(f"layer  {directory}: {_describe(Shelf(directory), any_owner=True)}")


@cache.command()
def prune(
    size: Annotated[str | None, typer.Option(help="Keep this much, such as 500M; by default the cap.")] = None,
    days: Annotated[float | None, typer.Option(min=0, help="Also remove what was not used for so long.")] = None,
) -> None:
    """Remove the least recently used binaries."""
    keep_bytes = settings.cap_bytes() if size is None else settings.parse_size(size, "--size")
    _remove(keep_bytes, None if days is None else days * 86400)


@cache.command()
def clear() -> None:
    """Remove every binary and remembered failure. Read-only layers are left alone."""
    _remove(0, None)


def _remove(keep_bytes: int, unused_s: float | None) -> None:
    own = Shelf(settings.directory())
    try:
        removed = own.prune(keep_bytes, unused_s)
    except OSError as error:
        raise UsageError(f"cannot prune {own.directory}: {error.strerror}") from None
    print(f"removed {_count(removed)}; left {_count(own.contents())}")


def _describe(shelf: Shelf, any_owner: bool) -> str:
    if not shelf.directory.is_dir():
        return "0 entries (there is no such directory)"
    reason = shelf.distrust(any_owner)
    return f"not used, since {reason}" if reason else _count(shelf.contents())


def _count(contents: list[Stored]) -> str:
    return f"{sum(each.is_entry for each in contents):,} entries, {_size(sum(each.nbytes for each in contents))}"


def _size(nbytes: int) -> str:
    power = 1 + (nbytes >= 1 << 20) + (nbytes >= 1 << 30)
    return f"{nbytes / 1024**power:.4g} {' KMG'[power]}iB"
