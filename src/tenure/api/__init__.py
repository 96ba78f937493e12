"""The classes that users construct: sessions, contexts, options, values and bindings."""
