"""Clock synchronisation, from two-way time transfer and from the sound itself."""
