"""Feature sets: `definition` has the interface, and `registry` lists the built-in sets."""
