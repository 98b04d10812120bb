"""Reading a stored `DataSpec` back as the class that its kind of data gave it."""

from typing import Any

from impasto.core import catalog
from impasto.core.settings import validate
from impasto.core.specs import DataSpec
from impasto.migrations.specs import upgraded_spec


def read_spec(stored: dict[str, Any]) -> DataSpec:
    """Validate a spec from JSON. The catalogue names each subclass by the section that it adds."""
    table = upgraded_spec(stored)
    for section in catalog.names("spec"):
        if section in table:
            return validate(catalog.find("spec", section), table)
    return validate(DataSpec, table)
