"""Import and export of datasets in external layouts."""
