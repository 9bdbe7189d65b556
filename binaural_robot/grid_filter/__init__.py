"""The model `best`: a grid filter on bearings."""
