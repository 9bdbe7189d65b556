"""An event, and a detection that asks for one. `event_search` finds them."""
