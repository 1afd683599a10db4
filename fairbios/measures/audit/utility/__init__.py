"""Audit measures of model quality, which detect degradation caused by debiasing."""
