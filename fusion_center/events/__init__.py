"""Events: stretches of sound from one position, indoors and in the open."""
