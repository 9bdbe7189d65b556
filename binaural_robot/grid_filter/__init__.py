"""The model `best`: a grid of Kalman filters on interaural time differences."""
