"""The model of Schymura et al.: binaural features, regression and a particle filter."""
