"""Setting a site up from the page: what `invite`, `revoke`, `calibrate` and `survey` do."""
