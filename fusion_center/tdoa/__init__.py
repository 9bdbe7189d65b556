"""Time differences of arrival (TDOA): their estimation, and least squares on them."""
