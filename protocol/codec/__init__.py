"""From tiles to a packet's payload: sensing matrix, quantiser and bit packing."""
