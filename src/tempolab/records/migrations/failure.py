"""Migrations of `failure.json`."""

from tempolab.records.migrations import Migration

MIGRATIONS: tuple[Migration, ...] = ()
