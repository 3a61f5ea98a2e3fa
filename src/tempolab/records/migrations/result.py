"""Migrations of `result.json`."""

from tempolab.records.migrations import Migration

MIGRATIONS: tuple[Migration, ...] = ()
