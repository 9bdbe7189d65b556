"""The sockets around a `FusionCenter`: authentication, sessions and byte counts."""
