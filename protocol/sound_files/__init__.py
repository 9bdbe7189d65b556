"""Users' sound files, for every role that reads one. `reader.SoundFile` is the way in."""
