"""The measures of `fairbios audit`, and the planning, sampling and statistics that they share."""
