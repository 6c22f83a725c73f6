"""The former names, which `doctor` imports until it has moved."""

from loopguard.metering.fields import parse, table, tables, text

__all__ = ["parse", "table", "tables", "text"]
