"""What users of the first release, commit f856807, have. Never edit or remake these files.

`programs/` holds its examples and the code of its manual. `stored/` holds its scenes and presets,
and what it wrote for a simulated room: `init --scene demo --nodes 6`, then `calibrate` beside
`simulator --free-clocks` and `fusion --record run.rec`. The site's keys guard nothing.
"""

collect_ignore = ["programs"]
