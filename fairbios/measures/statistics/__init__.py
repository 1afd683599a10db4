"""Cross-validation splits, aggregation over seeds, and verdicts on debiasing methods."""
