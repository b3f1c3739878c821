"""The CRM's tables to and from CSV, xlsx and JSON Lines files."""

from signoff.persistence.transfer.exporting import export_table
from signoff.persistence.transfer.formats import TABLES
from signoff.persistence.transfer.importing import import_table

__all__ = ["TABLES", "export_table", "import_table"]
