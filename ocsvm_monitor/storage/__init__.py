"""The SQLite database in `state_dir`: its tables, its backups, and the migration from format 1.
It may import fault_classification, engine and the layers below them."""
