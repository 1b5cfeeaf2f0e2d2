"""The mutable, user-facing surface over immutable graphs."""
