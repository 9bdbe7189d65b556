"""The fusion center: aligns packets and finds sources by sparse Bayesian learning."""
