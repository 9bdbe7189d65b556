"""The site file and its folder."""
