"""What the roles must agree on: site file, sensing matrix, messages, keys and sockets."""
