"""The reader of format 1, which release 0.1.0 wrote, and its conversion to format 2.
It is frozen: it may import stored schemas but no in-memory type of the engine, and it never
modifies the old files. The names in `records` are those of release 0.1.0."""
