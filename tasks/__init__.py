"""One Prefect task for each stage. A task run executes one batch of that stage's jobs."""
