"""Lists a dataset's images as training reads them, by their names and by any tables."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from impasto.core.errors import UserError
from impasto.data.layout.images import list_images
from impasto.data.layout.masks import UnclearMasks
from impasto.data.layout.settings import LayoutSettings
from impasto.data.layout.tables import apply_tables
from impasto.data.listing import Listing
from impasto.data.sources import Source
from impasto.data.text.caption_files import find_captions


def list_dataset(
    sources: Sequence[Source], layout: LayoutSettings, *, with_captions: bool
) -> Listing:
    """List the images, with the splits and classes that their paths and any tables give."""
    try:
        listing = list_images(sources, layout=layout)
    except UnclearMasks:
        listing = list_images(sources, layout=layout.model_copy(update={"masks": "keep"}))
        if not (with_captions and _has_table_of_hints(listing)):
            raise
    apply_tables(listing, splits=layout.splits is not False)
    return listing


def _has_table_of_hints(listing: Listing) -> bool:
    """Whether a table of captions tells the pictures from their hints, as ControlNet's does."""
    with suppress(UserError):
        captions = find_captions(replace(listing, notes=[]))
        return bool(captions and captions.guides)
    return False
