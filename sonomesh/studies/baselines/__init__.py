"""The methods that the studies compare ours with."""
