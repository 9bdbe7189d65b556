"""One module for each command. Each imports its heavy parts late, so a node stays small."""
