"""What crosses the network: packets, control messages, keys and sockets."""
