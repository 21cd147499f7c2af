"""The only way to reach the supervisor: serializable commands in, serializable events out."""
