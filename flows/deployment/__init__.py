"""Work pools, deployments, schedules and notifications, for `fairbios deploy` and `serve`."""
