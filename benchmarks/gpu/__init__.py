"""GPU benchmarks that need no network and no test data. Each part imports only what it runs."""
