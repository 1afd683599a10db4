"""Gender in text along three dimensions (Dinan et al. 2020): ABOUT, TO and AS."""
